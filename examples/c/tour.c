// A tour of tensorcask.h, which with first_rows.c calls every function. It writes tour.cask in the working directory.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorcask.h"

static void check(tcask_status status) {
    if (status == TCASK_OK) return;
    fprintf(stderr, "%s\n", tcask_last_error());
    exit(1);
}

static const uint64_t SHAPE[] = {2, 3};
static const float GRID[] = {0, 1, 2, 3, 4, 5};

static tcask_tensor* grid(void) {
    tcask_tensor* tensor;
    check(tcask_tensor_from_bytes("float32", SHAPE, 2, GRID, sizeof GRID, NULL, NULL, &tensor));
    return tensor;
}

static void tensors_in_memory(void) {
    tcask_tensor *zeros, *shared;
    void* elements;
    uint64_t byte_len, block_elements, block_bytes;
    check(tcask_tensor_zeros("int16", SHAPE, 2, &zeros));
    check(tcask_tensor_data_mut(zeros, &elements));
    ((int16_t*)elements)[5] = 7;
    check(tcask_tensor_byte_len(zeros, &byte_len));
    check(tcask_tensor_dtype_block(zeros, &block_elements, &block_bytes));
    assert(byte_len == 12 && block_elements == 1 && block_bytes == 2);

    // Another library would take the DLPack tensor, or give one.
    DLManagedTensorVersioned* exchanged;
    const void* same;
    check(tcask_tensor_to_dlpack(zeros, &exchanged));
    check(tcask_tensor_from_dlpack(exchanged, &shared));
    check(tcask_tensor_data(shared, &same));
    assert(same == elements);
    tcask_tensor_free(shared);
    tcask_tensor_free(zeros);
}

static void appending_and_reading_a_part(void) {
    tcask_tensor *rows = grid(), *whole, *part, *loaded;
    tcask_contents* contents;
    check(tcask_contents_new(&contents));
    check(tcask_contents_add_tensor(contents, "grid", rows));
    check(tcask_contents_set_metadata(contents, "unit", "eV"));
    check(tcask_contents_save(contents, "tour.cask", "compression=auto"));
    check(tcask_contents_append(contents, "tour.cask", NULL));

    tcask_archive* file;
    const char *format, *const *keys, *const *values, *const *warnings;
    uint64_t entries, skipped;
    check(tcask_open("tour.cask", "threads=2", &file));
    check(tcask_archive_format(file, &format));
    check(tcask_archive_metadata(file, &keys, &values, &entries));
    check(tcask_archive_warnings(file, &warnings, &skipped));
    assert(!strcmp(format, "cask") && entries == 1 && !strcmp(values[0], "eV") && skipped == 0);

    const uint64_t start[] = {3, 1}, count[] = {1, 2};
    float mine[2];
    const void* theirs;
    check(tcask_archive_tensor(file, "grid", &whole));
    check(tcask_tensor_part(whole, start, count, 2, &part));
    check(tcask_tensor_read_into(part, mine, sizeof mine));
    check(tcask_tensor_load(part, &loaded));
    check(tcask_tensor_data(loaded, &theirs));
    assert(mine[0] == 4 && !memcmp(mine, theirs, sizeof mine));

    tcask_tensor_free(loaded);
    tcask_tensor_free(part);
    tcask_tensor_free(whole);
    tcask_archive_free(file);
    tcask_contents_free(contents);
    tcask_tensor_free(rows);
}

static void a_time_series(void) {
    tcask_tensor *field = grid(), *series;
    tcask_contents* step;
    check(tcask_contents_new(&step));
    check(tcask_contents_add_tensor(step, "u", field));
    remove("tour.cask");
    for (int number = 0; number < 5; ++number) check(tcask_contents_append(step, "tour.cask", "stack=true"));
    check(tcask_truncate("tour.cask", 4, NULL));

    tcask_archive* file;
    const uint64_t* shape;
    uint64_t rank;
    check(tcask_open("tour.cask", NULL, &file));
    check(tcask_archive_tensor(file, "u", &series));
    check(tcask_tensor_shape(series, &shape, &rank));
    assert(rank == 3 && shape[0] == 4);
    tcask_tensor_free(series);
    tcask_archive_free(file);
    tcask_contents_free(step);
    tcask_tensor_free(field);
}

// Gives the contents the value, and frees it. A key makes it an attribute.
static void put(tcask_contents* contents, const char* name, const char* key, tcask_value* value) {
    check(key ? tcask_contents_set_attribute(contents, name, key, value)
              : tcask_contents_add_value(contents, name, value));
    tcask_value_free(value);
}

static void writing_a_field_with_scalars_and_attributes(void) {
    // GRID as a Fortran array of 2 by 3, and every other element of it.
    const char* axes[] = {"y", "x"};
    const uint64_t count = 3;
    const int64_t stride = 2;
    tcask_tensor *field, *levels;
    check(tcask_tensor_from_column_major("float32", SHAPE, 2, GRID, sizeof GRID, NULL, NULL, &field));
    check(tcask_tensor_set_dim_names(field, axes, 2));
    check(tcask_tensor_from_strided("float32", &count, &stride, 1, GRID, NULL, NULL, &levels));

    tcask_contents* contents;
    tcask_value *value, *list;
    check(tcask_contents_new(&contents));
    check(tcask_contents_add_tensor(contents, "t", field));
    check(tcask_value_from_int(7, &value));
    put(contents, "step", NULL, value);
    check(tcask_value_from_float(0.5, &value));
    put(contents, "time", NULL, value);
    check(tcask_value_from_bool(true, &value));
    put(contents, "converged", NULL, value);
    check(tcask_value_from_uint(UINT64_MAX, &value));
    put(contents, "seed", NULL, value);
    check(tcask_value_from_tensor(levels, &value));
    put(contents, "t", "levels", value);
    check(tcask_value_from_text("buoy", &value));
    const tcask_value* sources[] = {value};
    check(tcask_value_from_list(sources, 1, &list));
    put(contents, "t", "sources", list);
    check(tcask_contents_save(contents, "tour.cask", "chunks=1,3 compression=zstd"));
    tcask_value_free(value);
    tcask_contents_free(contents);
    tcask_tensor_free(levels);
    tcask_tensor_free(field);
}

static void reading_scalars(const tcask_archive* file) {
    const char* names[] = {"step", "time", "converged", "seed"};
    tcask_value* values[4];
    int64_t step;
    double time;
    bool converged;
    uint64_t seed;
    const char* kind;
    for (int at = 0; at < 4; ++at) check(tcask_archive_value(file, names[at], &values[at]));
    check(tcask_value_to_int(values[0], &step));
    check(tcask_value_to_float(values[1], &time));
    check(tcask_value_to_bool(values[2], &converged));
    check(tcask_value_to_uint(values[3], &seed));
    check(tcask_value_kind(values[1], &kind));
    assert(step == 7 && time == 0.5 && converged && seed == UINT64_MAX && !strcmp(kind, "float"));
    for (int at = 0; at < 4; ++at) tcask_value_free(values[at]);
}

static void reading_attributes(const tcask_archive* file) {
    tcask_value *attributes, *levels, *sources, *first;
    tcask_tensor* numbers;
    const char *const *keys, *source;
    uint64_t count, length;
    float three[3];
    check(tcask_archive_attributes(file, "t", &attributes));
    check(tcask_value_keys(attributes, &keys, &count));
    check(tcask_value_get(attributes, keys[0], &levels));
    check(tcask_value_to_tensor(levels, &numbers));
    check(tcask_tensor_read_into(numbers, three, sizeof three));
    check(tcask_value_get(attributes, "sources", &sources));
    check(tcask_value_length(sources, &length));
    check(tcask_value_item(sources, 0, &first));
    check(tcask_value_to_text(first, &source));
    assert(count == 2 && three[2] == 4 && length == 1 && !strcmp(source, "buoy"));
    tcask_value_free(first);
    tcask_value_free(sources);
    tcask_tensor_free(numbers);
    tcask_value_free(levels);
    tcask_value_free(attributes);
}

static void reading_in_column_major_order(const tcask_archive* file) {
    tcask_tensor *field, *transposed, *last_column;
    const uint64_t* chunks;
    const int64_t last = -1;
    const char* const* axes;
    uint64_t rank;
    float columns[6];
    check(tcask_archive_tensor(file, "t", &field));
    check(tcask_tensor_dim_names(field, &axes, &rank));
    check(tcask_tensor_transpose(field, NULL, 0, &transposed));
    check(tcask_tensor_read_into(transposed, columns, sizeof columns));
    assert(rank == 2 && !strcmp(axes[1], "x") && !memcmp(columns, GRID, sizeof GRID));
    check(tcask_tensor_chunks(field, &chunks, &rank));
    check(tcask_tensor_take(field, 1, &last, 1, &last_column));
    check(tcask_tensor_read_into(last_column, columns, 2 * sizeof(float)));
    assert(chunks[1] == 3 && columns[0] == 4);
    tcask_tensor_free(last_column);
    tcask_tensor_free(transposed);
    tcask_tensor_free(field);
}

// One column that counts from 0.
static tcask_labels* counting(const char* name, uint64_t rows) {
    const int32_t values[] = {0, 1, 2};
    tcask_labels* labels;
    check(tcask_labels_new(&name, 1, values, rows, &labels));
    return labels;
}

static tcask_block* block_of(const char* sample_name) {
    tcask_tensor* values = grid();
    tcask_labels *samples = counting(sample_name, 2), *properties = counting("n", 3);
    const tcask_labels* axes[] = {samples, properties};
    tcask_block* block;
    check(tcask_block_new(values, axes, 2, &block));
    tcask_labels_free(properties);
    tcask_labels_free(samples);
    tcask_tensor_free(values);
    return block;
}

static void* grow(void* context, void* buffer, uint64_t capacity) {
    (void)context;
    return realloc(buffer, capacity);
}

// Gives a file in memory that holds a TensorMap, a block and Labels.
static tcask_archive* writing_labelled_tensors(void) {
    tcask_block *block = block_of("atom"), *gradient = block_of("sample");
    check(tcask_block_add_gradient(block, "strain", gradient));
    tcask_labels* keys = counting("z", 1);
    const tcask_block* blocks[] = {block};
    tcask_tensormap* map;
    check(tcask_tensormap_new(keys, blocks, 1, &map));
    check(tcask_tensormap_set_info(map, "unit", "eV"));

    tcask_contents* contents;
    void* bytes = NULL;
    uint64_t capacity = 0, size;
    check(tcask_contents_new(&contents));
    check(tcask_contents_add_tensormap(contents, "map", map));
    check(tcask_contents_add_block(contents, "block", block));
    check(tcask_contents_add_labels(contents, "keys", keys));
    check(tcask_contents_to_bytes(contents, "format=cask", grow, NULL, &bytes, &capacity, &size));
    tcask_contents_free(contents);
    tcask_tensormap_free(map);
    tcask_labels_free(keys);
    tcask_block_free(gradient);
    tcask_block_free(block);

    tcask_archive* file;
    check(tcask_open_bytes(bytes, size, free, bytes, NULL, &file));
    return file;
}

static void reading_labels(const tcask_archive* file) {
    tcask_labels* keys;
    const char* const* names;
    const int32_t* values;
    uint64_t columns, rows;
    int64_t position;
    check(tcask_archive_labels(file, "keys", &keys));
    check(tcask_labels_names(keys, &names, &columns));
    check(tcask_labels_values(keys, &values, &rows));
    check(tcask_labels_position(keys, values, columns, &position));
    assert(!strcmp(names[0], "z") && rows == 1 && position == 0);
    tcask_labels_free(keys);
}

static void reading_a_block(const tcask_archive* file) {
    tcask_block *block, *gradient;
    tcask_labels* samples;
    tcask_tensor* values;
    const char *const *parameters, *const *names;
    const void* elements;
    uint64_t count;
    check(tcask_archive_block(file, "block", NULL, NULL, NULL, &block));
    check(tcask_block_gradients(block, &parameters, &count));
    check(tcask_block_gradient(block, parameters[0], &gradient));
    check(tcask_block_labels(gradient, 0, &samples));
    check(tcask_labels_names(samples, &names, &count));
    check(tcask_block_values(gradient, &values));
    check(tcask_tensor_data(values, &elements));
    assert(!strcmp(names[0], "sample") && !memcmp(elements, GRID, sizeof GRID));
    tcask_tensor_free(values);
    tcask_labels_free(samples);
    tcask_block_free(gradient);
    tcask_block_free(block);
}

static void reading_a_map(const tcask_archive* file) {
    tcask_tensormap* map;
    tcask_labels* keys;
    tcask_block* block;
    const char *const *names, *const *texts;
    uint64_t count;
    check(tcask_archive_tensormap(file, "map", NULL, NULL, NULL, &map));
    check(tcask_tensormap_keys(map, &keys));
    check(tcask_tensormap_block(map, 0, &block));
    check(tcask_tensormap_info(map, &names, &texts, &count));
    assert(count == 1 && !strcmp(texts[0], "eV"));
    tcask_block_free(block);
    tcask_labels_free(keys);
    tcask_tensormap_free(map);
}

int main(void) {
    tensors_in_memory();
    appending_and_reading_a_part();
    a_time_series();

    tcask_archive* file;
    writing_a_field_with_scalars_and_attributes();
    check(tcask_open("tour.cask", NULL, &file));
    reading_scalars(file);
    reading_attributes(file);
    reading_in_column_major_order(file);
    tcask_archive_free(file);

    file = writing_labelled_tensors();
    reading_labels(file);
    reading_a_block(file);
    reading_a_map(file);
    tcask_archive_free(file);
    printf("tensorcask %s\n", tcask_version());
    return 0;
}
