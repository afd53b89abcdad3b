// tensorcask.h, on the files of test_programs.py, which also reads what is written here.
#include <pthread.h>

#include "expect.h"

static int releases;

static void release(void* owner) {
    releases++;
    free(owner);
}

static void* slurp(const char* path, uint64_t* size) {
    FILE* file = fopen(path, "rb");
    void* bytes = malloc(1 << 16);
    EXPECT(file && bytes);
    *size = fread(bytes, 1, 1 << 16, file);
    fclose(file);
    return bytes;
}

static tcask_archive* open_path(const char* path) {
    tcask_archive* file;
    OK(tcask_open(path, NULL, &file));
    return file;
}

static tcask_archive* open_bytes(const char* path, const char* options) {
    tcask_archive* file;
    uint64_t size;
    void* bytes = slurp(path, &size);
    OK(tcask_open_bytes(bytes, size, release, bytes, options, &file));
    return file;
}

/// The tensor outlives its archive.
static tcask_tensor* take(tcask_archive* file, const char* name) {
    tcask_tensor* tensor;
    OK(tcask_archive_tensor(file, name, &tensor));
    tcask_archive_free(file);
    return tensor;
}

static void listing(void) {
    tcask_archive* file = open_path("deflated.npz");
    const char *const *names, *const *values, *text;
    const uint64_t* shape;
    uint64_t count, bytes;
    OK(tcask_archive_format(file, &text));
    EXPECT(SAME(text, "npz"));
    OK(tcask_archive_names(file, &names, &count));
    EXPECT(count == 2 && SAME(names[0], "ids") && SAME(names[1], "grid"));
    tcask_tensor* grid = take(file, "grid");
    OK(tcask_tensor_dtype(grid, &text));
    OK(tcask_tensor_shape(grid, &shape, &count));
    EXPECT(SAME(text, "float64") && count == 3 && shape[0] == 2 && shape[1] == 3 && shape[2] == 4);
    OK(tcask_tensor_byte_len(grid, &bytes));
    EXPECT(bytes == 192);
    OK(tcask_tensor_dtype_block(grid, &count, &bytes));
    EXPECT(count == 1 && bytes == 8);
    tcask_tensor_free(grid);

    file = open_path("model.safetensors");
    OK(tcask_archive_metadata(file, &names, &values, &count));
    EXPECT(count == 1 && SAME(names[0], "by") && SAME(values[0], "me"));
    tcask_archive_free(file);

    file = open_path("mixed.npz");
    OK(tcask_archive_warnings(file, &names, &count));
    EXPECT(count == 1 && strstr(names[0], "notes.txt"));
    OK(tcask_archive_names(file, &names, &count));
    EXPECT(count == 2 && SAME(names[0], "objects"));
    FAILS(UNSUPPORTED, "objects", tcask_archive_tensor(file, "objects", &grid));
    tcask_tensor_free(take(file, "ids"));
}

static void reading(void) {
    releases = 0;
    tcask_tensor *grid = take(open_bytes("deflated.npz", "threads=1 verify=true"), "grid"), *part, *cast, *loaded;
    double all[24];
    float few[3];
    const void *data, *shared;
    void* own;
    OK(tcask_tensor_read_into(grid, all, sizeof all));
    for (int at = 0; at < 24; at++) EXPECT(all[at] == at);
    OK(tcask_tensor_slice(grid, "-1, ::-1, 2", &part));
    OK(tcask_tensor_cast(part, "f32", &cast));
    OK(tcask_tensor_read_into(cast, few, sizeof few));
    EXPECT(few[0] == 22 && few[1] == 18 && few[2] == 14);
    tcask_tensor_free(part);
    tcask_tensor_free(cast);

    OK(tcask_tensor_part(grid, (uint64_t[]){1, 1}, (uint64_t[]){1, 2}, 2, &part));
    FAILS(INVALID_ARGUMENT, "lazy", tcask_tensor_data(part, &data));
    OK(tcask_tensor_load(part, &loaded));
    tcask_tensor_free(grid);
    EXPECT(releases == 0);
    tcask_tensor_free(part);
    EXPECT(releases == 1);
    OK(tcask_tensor_data(loaded, &data));
    EXPECT(memcmp(data, all + 16, 8 * sizeof(double)) == 0);

    // Writing copies only what is shared.
    OK(tcask_tensor_data_mut(loaded, &own));
    EXPECT(own == data);
    OK(tcask_tensor_load(loaded, &part));
    OK(tcask_tensor_data(part, &shared));
    OK(tcask_tensor_data_mut(loaded, &own));
    *(double*)own = -1;
    EXPECT(shared == data && *(const double*)shared == 16);
    tcask_tensor_free(part);
    tcask_tensor_free(loaded);
}

static void* grow(void* context, void* buffer, uint64_t capacity) {
    return capacity <= *(uint64_t*)context ? realloc(buffer, capacity) : NULL;
}

static void save_through_buffer(tcask_contents* contents, const char* options, const char* path) {
    void* buffer = NULL;
    uint64_t capacity = 0, size, most = UINT64_MAX;
    OK(tcask_contents_to_bytes(contents, options, grow, &most, &buffer, &capacity, &size));
    FILE* file = fopen(path, "wb");
    EXPECT(size <= capacity && fwrite(buffer, 1, size, file) == size);
    fclose(file);
    capacity = size;
    OK(tcask_contents_to_bytes(contents, options, NULL, NULL, &buffer, &capacity, &size));
    most = capacity = size - 1;
    FAILS(LIMIT_EXCEEDED, "does not fit",
          tcask_contents_to_bytes(contents, options, NULL, NULL, &buffer, &capacity, &size));
    capacity = 0;
    FAILS(CANCELLED, "growing",
          tcask_contents_to_bytes(contents, options, grow, &most, &buffer, &capacity, &size));
    EXPECT(size == 0);
    free(buffer);
    tcask_contents_free(contents);
}

static void writing(void) {
    int32_t values[] = {1, 2, 3, 4};
    tcask_tensor *rows, *zeros;
    tcask_contents *lone, *named;
    OK(tcask_tensor_from_bytes("int32", (uint64_t[]){2, 2}, 2, values, sizeof values, NULL, NULL, &rows));
    OK(tcask_tensor_zeros("bool", NULL, 0, &zeros));
    OK(tcask_contents_new(&lone));
    OK(tcask_contents_add_tensor(lone, NULL, rows));
    FAILS(INVALID_ARGUMENT, "only thing", tcask_contents_add_tensor(lone, "more", rows));
    OK(tcask_contents_save(lone, "c_rows.npy", NULL));
    values[0] = 5;
    OK(tcask_contents_append(lone, "c_rows.npy", "sync=false"));
    FAILS(TYPE_MISMATCH, "cannot follow", tcask_contents_append(lone, "grid.npy", NULL));
    FAILS(INVALID_ARGUMENT, "format", tcask_contents_save(lone, "no_extension", NULL));
    save_through_buffer(lone, "format=npy", "c_buffer.npy");

    OK(tcask_contents_new(&named));
    OK(tcask_contents_add_tensor(named, "rows", rows));
    OK(tcask_contents_add_tensor(named, "flag", zeros));
    FAILS(INVALID_ARGUMENT, "already", tcask_contents_add_tensor(named, "rows", zeros));
    tcask_tensor_free(rows);
    tcask_tensor_free(zeros);
    OK(tcask_contents_save(named, "c_named.npz", "compression=deflate:1"));
    OK(tcask_contents_set_metadata(named, "unit", "eV"));
    FAILS(LOSSY, "metadata", tcask_contents_save(named, "c_named.npz", NULL));
    OK(tcask_contents_save(named, "c_named.safetensors", NULL));
    tcask_contents_free(named);
}

typedef struct {
    int count, most;
    void* arrays[8];
} Arrays;

static tcask_status allocate(void* context, const char* dtype, const uint64_t* shape, uint64_t rank, uint64_t size,
                             void** data, void** owner) {
    Arrays* made = context;
    uint64_t expected = sizeof(double);
    for (uint64_t axis = 0; axis < rank; axis++) expected *= shape[axis];
    EXPECT(SAME(dtype, "float64") && size == expected && rank == 3u + made->count % 2);
    if (made->count == made->most) return 77;
    *data = *owner = made->arrays[made->count++] = malloc(size);
    return TCASK_OK;
}

static const void* values_of(const tcask_block* block) {
    tcask_tensor* values;
    const void* data;
    OK(tcask_block_values(block, &values));
    OK(tcask_tensor_data(values, &data));
    tcask_tensor_free(values);
    return data;
}

/// Copies each of metatensor's three kinds of file, from a path to a path or from a buffer to a buffer.
static void copy_labelled(int in_memory) {
    const char* sources[] = {"labels.mts", "block.mts", "map.mts"};
    for (int kind = 0; kind < 3; kind++) {
        tcask_archive* file = in_memory ? open_bytes(sources[kind], "format=mts") : open_path(sources[kind]);
        tcask_labels* labels = NULL;
        tcask_block* block = NULL;
        tcask_tensormap* map = NULL;
        tcask_contents* contents;
        Arrays made = {0, 8, {0}};
        tcask_allocate ours = in_memory ? allocate : NULL;
        OK(tcask_contents_new(&contents));
        if (kind == 0) OK(tcask_archive_labels(file, NULL, &labels));
        if (kind == 1) OK(tcask_archive_block(file, NULL, ours, release, &made, &block));
        if (kind == 2) OK(tcask_archive_tensormap(file, NULL, ours, release, &made, &map));
        EXPECT(made.count == in_memory * 2 * kind);
        OK(labels  ? tcask_contents_add_labels(contents, NULL, labels)
           : block ? tcask_contents_add_block(contents, NULL, block)
                   : tcask_contents_add_tensormap(contents, NULL, map));
        tcask_archive_free(file);
        tcask_labels_free(labels);
        tcask_block_free(block);
        tcask_tensormap_free(map);
        char target[32];
        snprintf(target, sizeof target, "c_%d_%s", in_memory, sources[kind]);
        if (in_memory) {
            save_through_buffer(contents, "format=mts", target);
        } else {
            OK(tcask_contents_save(contents, target, NULL));
            tcask_contents_free(contents);
        }
    }
}

static void callers_arrays(void) {
    tcask_archive* file = open_path("map.mts");
    tcask_tensormap* map;
    tcask_block *block, *gradient;
    tcask_labels* labels;
    const char* const* names;
    const int32_t* rows;
    uint64_t count;
    int64_t position;
    Arrays made = {0, 3, {0}};
    releases = 0;
    FAILS(CANCELLED, "status 77", tcask_archive_tensormap(file, NULL, allocate, release, &made, &map));
    EXPECT(!map && releases == 3);
    FAILS(TYPE_MISMATCH, "TensorMap", tcask_archive_block(file, NULL, NULL, NULL, NULL, &block));
    FAILS(NO_SUCH_TENSOR, "other", tcask_archive_labels(file, "other", &labels));

    made = (Arrays){0, 8, {0}};
    releases = 0;
    OK(tcask_archive_tensormap(file, NULL, allocate, release, &made, &map));
    tcask_archive_free(file);
    FAILS(OUT_OF_BOUNDS, "block 2", tcask_tensormap_block(map, 2, &block));
    OK(tcask_tensormap_block(map, 1, &block));
    tcask_tensormap_free(map);
    EXPECT(releases == 2);
    OK(tcask_block_gradients(block, &names, &count));
    EXPECT(count == 1 && SAME(names[0], "positions"));
    FAILS(NO_SUCH_TENSOR, "cell", tcask_block_gradient(block, "cell", &gradient));
    OK(tcask_block_gradient(block, names[0], &gradient));
    EXPECT(values_of(block) == made.arrays[2] && values_of(gradient) == made.arrays[3]);
    EXPECT(((double*)made.arrays[2])[5] == 105);
    FAILS(INVALID_ARGUMENT, "sample", tcask_block_add_gradient(block, "itself", block));
    FAILS(OUT_OF_BOUNDS, "axis 3", tcask_block_labels(block, 3, &labels));
    OK(tcask_block_labels(block, 0, &labels));
    OK(tcask_labels_names(labels, &names, &count));
    EXPECT(count == 2 && SAME(names[1], "atom"));
    OK(tcask_labels_values(labels, &rows, &count));
    OK(tcask_labels_position(labels, rows + 2, 2, &position));
    EXPECT(count == 2 && rows[3] == 7 && position == 1);
    tcask_labels_free(labels);
    tcask_block_free(gradient);
    tcask_block_free(block);
    EXPECT(releases == 4);
}

static void bad_files(void) {
    tcask_archive* file;
    double all[24];
    FAILS(NOT_FOUND, "missing.npy", tcask_open("missing.npy", NULL, &file));
    FAILS(TRUNCATED, "short.npy", tcask_open("short.npy", NULL, &file));
    FAILS(LIMIT_EXCEEDED, "rank", tcask_open("grid.npy", "rank=2", &file));
    FAILS(UNKNOWN_FORMAT, "format", tcask_open_bytes("no tensor file", 14, NULL, NULL, NULL, &file));
    tcask_tensor* grid = take(open_path("flipped.npz"), "grid");
    FAILS(CHECKSUM, "grid", tcask_tensor_read_into(grid, all, sizeof all));
    tcask_tensor_free(grid);
}

static void wrong_arguments(void) {
    tcask_archive *file = open_path("deflated.npz"), *other = file;
    tcask_tensor *grid, *out;
    tcask_labels* labels;
    tcask_block* block;
    const uint64_t huge[] = {UINT64_MAX, 1ull << 40, 1ull << 40};
    double few[2];
    FAILS(INVALID_ARGUMENT, "`path` is NULL", tcask_open(NULL, NULL, &other));
    EXPECT(other == NULL);
    FAILS(INVALID_ARGUMENT, "\"speed\"", tcask_open("grid.npy", "speed=9", &other));
    FAILS(INVALID_ARGUMENT, "whole number", tcask_open("grid.npy", "threads=-1", &other));
    FAILS(INVALID_ARGUMENT, "misaligned", tcask_open("grid.npy", NULL, (void*)((char*)few + 1)));
    FAILS(NO_SUCH_TENSOR, "\"grid\"", tcask_archive_tensor(file, "gird", &out));
    FAILS(INVALID_ARGUMENT, "2 tensors", tcask_archive_tensor(file, NULL, &out));
    FAILS(INVALID_ARGUMENT, "UTF-8", tcask_archive_tensor(file, "\xff", &out));
    FAILS(INVALID_ARGUMENT, "is no tcask_tensor", tcask_tensor_load((void*)file, &out));
    tcask_tensor_free((void*)file);
    grid = take(file, "grid");
    FAILS(INVALID_ARGUMENT, "192 bytes", tcask_tensor_read_into(grid, few, sizeof few));
    FAILS(INVALID_ARGUMENT, "`data` is NULL", tcask_tensor_read_into(grid, NULL, 192));
    FAILS(INVALID_ARGUMENT, "no slice", tcask_tensor_slice(grid, "1..2", &out));
    FAILS(OUT_OF_BOUNDS, "index 2", tcask_tensor_slice(grid, "2", &out));
    FAILS(OUT_OF_BOUNDS, "axis 0", tcask_tensor_part(grid, huge, huge, 1, &out));
    FAILS(INVALID_ARGUMENT, "float33", tcask_tensor_cast(grid, "float33", &out));
    FAILS(INVALID_ARGUMENT, "int8 in Rust and int64 in NumPy", tcask_tensor_cast(grid, "i8", &out));
    FAILS(INVALID_ARGUMENT, "axes", tcask_tensor_zeros("int8", huge, (uint64_t)-1, &out));
    FAILS(INVALID_ARGUMENT, "too large", tcask_tensor_zeros("int8", huge, 1, &out));
    FAILS(LIMIT_EXCEEDED, "", tcask_tensor_zeros("int8", huge + 1, 2, &out));
    FAILS(INVALID_ARGUMENT, "duplicate", tcask_labels_new((const char*[]){"a"}, 1, (int32_t[]){1, 1}, 2, &labels));
    FAILS(INVALID_ARGUMENT, "too large", tcask_labels_new((const char*[]){"a"}, 1, (int32_t[]){1}, huge[0], &labels));
    FAILS(INVALID_ARGUMENT, "at least", tcask_block_new(grid, NULL, 0, &block));
    tcask_tensor_free(grid);

    // Memory is released also by a call that fails.
    releases = 0;
    FAILS(INVALID_ARGUMENT, "takes 4 bytes", tcask_tensor_from_bytes("int32", NULL, 0, few, 3, release, malloc(1), &out));
    FAILS(INVALID_ARGUMENT, "`out`", tcask_tensor_from_bytes("int32", NULL, 0, few, 4, release, malloc(1), NULL));
    FAILS(INVALID_ARGUMENT, "`data`", tcask_open_bytes(NULL, 9, release, malloc(1), NULL, &other));
    EXPECT(releases == 3);
}

static void* reader(void* file) {
    const char* const* names;
    uint64_t count;
    tcask_tensor* grid;
    double all[24];
    EXPECT(SAME(tcask_last_error(), ""));
    OK(tcask_archive_names(file, &names, &count));
    OK(tcask_archive_tensor(file, names[1], &grid));
    OK(tcask_tensor_read_into(grid, all, sizeof all));
    FAILS(INVALID_ARGUMENT, "`out`", tcask_tensor_byte_len(grid, NULL));
    EXPECT(all[23] == 23);
    return grid;
}

static void threads(void) {
    tcask_archive* file = open_path("deflated.npz");
    pthread_t readers[4];
    FAILS(INVALID_ARGUMENT, "`archive`", tcask_archive_format(NULL, NULL));
    for (int at = 0; at < 4; at++) EXPECT(pthread_create(&readers[at], NULL, reader, file) == 0);
    for (int at = 0; at < 4; at++) {
        void* tensor;
        EXPECT(pthread_join(readers[at], &tensor) == 0);
        tcask_tensor_free(tensor);
    }
    EXPECT(strstr(tcask_last_error(), "`archive`"));
    tcask_archive_free(file);
}

int main(void) {
    listing();
    reading();
    writing();
    copy_labelled(0);
    copy_labelled(1);
    callers_arrays();
    bad_files();
    wrong_arguments();
    threads();
    return 0;
}
