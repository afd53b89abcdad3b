// Lists a file of any format, and saves the first two rows of one tensor as float32 in any other.
//     first_rows data.npz grid rows.safetensors
#include <inttypes.h>
#include <stdio.h>

#include "tensorcask.h"

static tcask_status describe(const tcask_archive* file, const char* name) {
    tcask_tensor* tensor = NULL;
    const char* dtype = NULL;
    const uint64_t* shape = NULL;
    uint64_t rank = 0;
    tcask_status status = tcask_archive_tensor(file, name, &tensor);
    if (!status) status = tcask_tensor_dtype(tensor, &dtype);
    if (!status) status = tcask_tensor_shape(tensor, &shape, &rank);
    if (!status) {
        printf("%s %s", name, dtype);
        for (uint64_t axis = 0; axis < rank; axis++) printf(" %" PRIu64, shape[axis]);
        printf("\n");
    }
    tcask_tensor_free(tensor);
    return status;
}

int main(int argc, char** argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: first_rows IN NAME OUT\n");
        return 2;
    }
    tcask_archive* file = NULL;
    tcask_tensor *whole = NULL, *rows = NULL, *floats = NULL;
    tcask_contents* contents = NULL;
    const char* const* names = NULL;
    uint64_t count = 0;

    tcask_status status = tcask_open(argv[1], NULL, &file);
    if (!status) status = tcask_archive_names(file, &names, &count);
    for (uint64_t at = 0; !status && at < count; at++) status = describe(file, names[at]);

    // Nothing is read before the save, and then only these rows.
    if (!status) status = tcask_archive_tensor(file, argv[2], &whole);
    if (!status) status = tcask_tensor_slice(whole, ":2", &rows);
    if (!status) status = tcask_tensor_cast(rows, "float32", &floats);
    if (!status) status = tcask_contents_new(&contents);
    if (!status) status = tcask_contents_add_tensor(contents, argv[2], floats);
    if (!status) status = tcask_contents_save(contents, argv[3], NULL);
    if (status) fprintf(stderr, "%s\n", tcask_last_error());

    tcask_contents_free(contents);
    tcask_tensor_free(floats);
    tcask_tensor_free(rows);
    tcask_tensor_free(whole);
    tcask_archive_free(file);
    return status ? 1 : 0;
}
