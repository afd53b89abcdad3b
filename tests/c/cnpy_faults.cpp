// cnpy.h as C++11: what cnpy gets wrong, and the ways in which programs reach into an NpyArray.
// test_programs.py makes the files, and reads what is written here.
#include "cnpy.h"
#include "expect.h"

using cnpy::npy_load;
using cnpy::npy_save;
using cnpy::NpyArray;
using cnpy::npz_load;
using cnpy::npz_save;
using Shape = std::vector<size_t>;

static_assert(std::is_base_of<std::runtime_error, tensorcask::Error>::value, "cnpy's users catch runtime_error");

static bool is_grid(const NpyArray& array) {
    std::vector<double> counting(24);
    std::iota(counting.begin(), counting.end(), 0);
    return array.shape == Shape{2, 3, 4} && array.word_size == 8 && !array.fortran_order && array.num_vals == 24 &&
           array.num_bytes() == 192 && array.as_vec<double>() == counting;
}

static void reading() {
    for (const char* path : {"grid.npy", "big_endian.npy", "version2.npy", "fortran.npy", "several.npy"}) {
        EXPECT(is_grid(npy_load(path)));
    }
    for (const char* path : {"stored.npz", "deflated.npz", "model.safetensors"}) {
        cnpy::npz_t all = npz_load(path);
        EXPECT(all.size() == 2 && all.begin()->first == "grid" && is_grid(all["grid"]) &&
               all["ids"].data<int>()[2] == 9);
        EXPECT(is_grid(npz_load(path, "grid")));
    }
    const NpyArray text = npy_load("text.npy"), records = npy_load("long_header.npy");
    EXPECT(text.word_size == 12 && text.dtype() == "<U3" && std::u32string(text.data<char32_t>(), 6) == U"abcdef");
    EXPECT(records.word_size == 160 && records.data<float>()[79] == 1);
    EXPECT(npy_load("scalar.npy").shape.empty() && *npy_load("scalar.npy").data<double>() == 2.5);
    EXPECT(npy_load("wide.npy").shape == Shape{size_t(1) << 32, 0});
    EXPECT(npz_load("twice.npz")["x"].data<int>()[0] == 2 && npz_load("twice.npz", "x").data<int>()[0] == 2);
    EXPECT(npz_load("twice.npz").count("no_suffix") == 1);
    EXPECT(npz_load("sparse.npz")["indptr"].as_vec<int>() == std::vector<int>{0, 1, 2});
    EXPECT(npz_load("map.mts", "blocks/1/values").data<double>()[0] == 100);

    THROWS(NOT_FOUND, npy_load("missing.npy"));
    THROWS(NO_SUCH_TENSOR, npz_load("stored.npz", "other"));
    THROWS(TRUNCATED, npy_load("short.npy"));
    THROWS(UNKNOWN_FORMAT, npy_load("bad_magic.npy"));
    THROWS(CHECKSUM, npz_load("flipped.npz", "grid"));
}

static void types() {
    NpyArray ids = npz_load("stored.npz", "ids");
    THROWS(TYPE_MISMATCH, ids.data<float>());
    THROWS(TYPE_MISMATCH, ids.as_vec<int64_t>());
    THROWS(TYPE_MISMATCH, npy_load("grid.npy").data<float>());
    THROWS(TYPE_MISMATCH, npy_load("half.npy").data<float>());
    THROWS(TYPE_MISMATCH, NpyArray({3}, 4, false).as_vec<double>());
    EXPECT(ids.data<unsigned>()[0] == 7 && ids.data<const char>()[4] == 8 && ids.data<void>() == ids.data<int>());
    EXPECT(npy_load("half.npy").data<uint16_t>()[0] == 0x3c00);
    EXPECT(NpyArray().num_bytes() == 0 && NpyArray().as_vec<int>().empty());

    struct Pair {
        short a, b;
    };
    npy_save("cnpy_int8.npy", std::vector<int8_t>{-1, 2});
    npy_save("cnpy_char.npy", std::vector<char>{'a'});
    npy_save("cnpy_long_long.npy", std::vector<unsigned long long>{~0ull});
    npy_save("cnpy_complex.npy", std::vector<std::complex<double>>{{1, 2}});
    npy_save("cnpy_struct.npy", std::vector<Pair>{{1, 2}});
    npy_save("cnpy_empty.npy", std::vector<float>());
    // Static, so that its padding is set.
    static const long double precise = 1.5;
    const bool truth = true;
    npy_save("cnpy_long_double.npy", &precise, {1});
    npy_save("cnpy_scalar.npy", &truth, {});
    EXPECT(npy_load("cnpy_complex.npy").data<double>()[1] == 2 && npy_load("cnpy_struct.npy").data<Pair>()->b == 2);
}

static void writing() {
    const NpyArray grid = npy_load("grid.npy");
    const double* rows = grid.data<double>();
    for (const char* path : {"numpy_log.npy", "cnpy_new.npy", "cnpy_new.npy"}) {
        npy_save(path, rows, {2, 3, 4}, "a");
    }
    npy_save("full_header.npy", rows, {2, 1, 1, 3, 4}, "a");
    THROWS(TYPE_MISMATCH, npy_save("numpy_log.npy", std::vector<int64_t>(12).data(), {1, 3, 4}, "a"));
    THROWS(TYPE_MISMATCH, npy_save("numpy_log.npy", rows, {2, 12}, "a"));
    THROWS(TYPE_MISMATCH, npy_save("numpy_log.npy", rows, {2, 4, 3}, "a"));
    THROWS(INVALID_ARGUMENT, npy_save("numpy_log.npy", rows, {}, "a"));
    THROWS(INVALID_ARGUMENT, npy_save("numpy_log.npy", rows, {1}, "r"));
    THROWS(TYPE_MISMATCH, npz_save("numpy_log.npy", "x", rows, {1}, "a"));
    THROWS(NOT_FOUND, npy_save("no/folder.npy", rows, {1}));
    THROWS(IO, npz_save("/dev/full", "x", rows, {1}));
    THROWS(LIMIT_EXCEEDED, npy_save("huge.npy", rows, {SIZE_MAX / 2, 4}));

    npz_save("cnpy.data", "gone", rows, {1});
    npz_save("cnpy.data", "x", std::vector<int>{1});
    npz_save("cnpy.data", "grid", rows, grid.shape, "a");
    npz_save("cnpy.data", "x", std::vector<float>{2, 3}, "a");
    npz_save("cnpy_new.npz", "x", rows, {2}, "a");
    npz_save("numpy_log.npz", "more", rows, {2}, "a");
    THROWS(UNSUPPORTED, npz_save("mixed.npz", "ids", rows, {2}, "a"));
}

// Helpers such as LBANN's take a const array, and go through its public fields to bytes that they may write.
template <class T>
static T* element(const NpyArray& array, size_t offset) {
    return reinterpret_cast<T*>(&(*array.data_holder)[0] + offset * array.word_size);
}

static void keep_rows(NpyArray& array, size_t rows) {
    array.num_vals = std::accumulate(array.shape.begin() + 1, array.shape.end(), rows, std::multiplies<size_t>());
    array.data_holder->resize(array.num_vals * array.word_size);
    array.data_holder->shrink_to_fit();
    array.shape[0] = rows;
}

static void public_fields() {
    NpyArray grid = npy_load("fortran.npy");
    const NpyArray copy = grid;
    *element<double>(copy, 1) = -1;
    EXPECT(grid.data<double>()[1] == -1 && *element<double>(grid, 12) == 12);
    EXPECT(element<void>(grid, 24) == grid.data<char>() + grid.num_bytes());
    keep_rows(grid, 1);
    EXPECT(grid.as_vec<double>().back() == 11 && copy.shape[0] == 2 && copy.num_bytes() == 96);
    THROWS(TYPE_MISMATCH, copy.as_vec<double>());

    grid.data_holder = std::make_shared<std::vector<char>>(12 * sizeof(float));
    grid.word_size = sizeof(float);
    EXPECT(grid.as_vec<float>() == std::vector<float>(12));
    NpyArray own({2, 3}, sizeof(int), true);
    own.data<int>()[5] = 6;
    EXPECT(own.fortran_order && own.num_vals == 6 && *element<int>(own, 5) == 6);
}

/// What passes 32 bits of size and 16 bits of count, which takes too long under valgrind.
static void large(const std::string& which) {
    if (which == "members") return npz_save("many.npz", "last", std::vector<int>{1}, "a");
    const size_t count = (size_t(1) << 32) + 8;
    const std::unique_ptr<char, void (*)(void*)> bytes(static_cast<char*>(calloc(count, 1)), free);
    bytes.get()[count - 1] = 5;
    npz_save("/dev/stdout", "x", bytes.get(), {count});
}

int main(int argc, char** argv) {
    if (argc > 1) return large(argv[1]), 0;
    reading();
    types();
    writing();
    public_fields();
}
