// Reads every tensor of the files into memory that was never written, so that valgrind sees any use of its old bytes.
#include <stdlib.h>

#include "expect.h"

int main(int argc, char** argv) {
    FILE* sink = fopen("fresh.bin", "wb");
    for (int at = 1; at < argc; at++) {
        tcask_archive* file;
        const char* const* names;
        uint64_t count, size;
        OK(tcask_open(argv[at], NULL, &file));
        OK(tcask_archive_names(file, &names, &count));
        for (uint64_t number = 0; number < count; number++) {
            tcask_tensor* tensor;
            OK(tcask_archive_tensor(file, names[number], &tensor));
            OK(tcask_tensor_byte_len(tensor, &size));
            void* fresh = malloc(size);
            OK(tcask_tensor_read_into(tensor, fresh, size));
            EXPECT(fwrite(fresh, 1, size, sink) == size);
            free(fresh);
            tcask_tensor_free(tensor);
        }
        tcask_archive_free(file);
    }
    return fclose(sink);
}
