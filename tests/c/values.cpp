// Scalars, attributes, dimension names and strides, on the files of test_values.py, which reads what is written here.
#include <numeric>

#include "expect.h"
#include "tensorcask.hpp"

namespace tc = tensorcask;
using Texts = std::vector<std::string>;

// What borrow_matrix needs of an Eigen matrix: here rows 1 and 2 of a column-major 4x3.
struct Block {
    const float* all;
    const float* data() const { return all + 1; }
    std::ptrdiff_t rows() const { return 2; }
    std::ptrdiff_t cols() const { return 3; }
    std::ptrdiff_t rowStride() const { return 1; }
    std::ptrdiff_t colStride() const { return 4; }
};

static void strides() {
    std::vector<float> memory(12);
    std::iota(memory.begin(), memory.end(), 0.0f);
    tc::Contents contents;
    contents.add("columns", tc::Tensor::borrow_column_major(memory.data(), {2, 3, 2}));
    contents.add("block", tc::Tensor::borrow_matrix(Block{memory.data()}));
    contents.add("backwards", tc::Tensor::borrow_strided(&memory.back(), {2, 3}, {0, -5}));
    contents.add("empty", tc::Tensor::borrow_strided<float>(nullptr, {0, 3}, {7, 7}));
    // Nothing has been copied, so this shows in the file.
    memory[1] = -1;
    contents.save("strides.npz");

    std::vector<float> back(12);
    const tc::Tensor columns = tc::Archive("strides.npz").tensor("columns");
    columns.transpose().read_into(back.data(), back.size());
    EXPECT(back == memory && columns.transpose({1, 0, 2}).shape_text() == "3x2x2");
    THROWS(INVALID_ARGUMENT, columns.transpose({0, 0, 1}));
    THROWS(INVALID_ARGUMENT, tc::Tensor::borrow_strided(memory.data(), {2, 3}, {1}));
    THROWS(INVALID_ARGUMENT, tc::Tensor::borrow_strided(memory.data(), {9, 9}, {INT64_MIN, INT64_MAX}));

    int releases = 0;
    const tcask_release count = [](void* counter) { ++*static_cast<int*>(counter); };
    const uint64_t shape[] = {2, 32};
    const int64_t steps[] = {32, 1};
    tcask_tensor* out = nullptr;
    FAILS(INVALID_ARGUMENT, "share bytes",
          tcask_tensor_from_strided("q4_0", shape, steps, 2, memory.data(), count, &releases, &out));
    FAILS(INVALID_ARGUMENT, "not 48",
          tcask_tensor_from_column_major("float32", shape, 2, memory.data(), 48, count, &releases, &out));
    EXPECT(releases == 2 && !out);
}

static void write(const std::string& path, const std::string& options) {
    const double columns[] = {0, 3, 1, 4, 2, 5};
    tc::Contents contents;
    contents.add("t", tc::Tensor::borrow_column_major(columns, {2, 3}).set_dim_names({"y", "x"}));
    contents.add("x", tc::Tensor(std::vector<int>{10, 20, 30}, {3}).set_dim_names({"x"}));
    contents.set_attribute("t", "units", "C").set_attribute("t", "units", std::string("K"));
    contents.set_attribute("t", "level", -2).set_attribute("t", "limits", std::vector<float>{0.5f, 9});
    contents.set_attribute("t", "sources", Texts{"buoy", "ship"});
    contents.set_metadata("title", "sea").set_metadata("dt", 0.25).set_metadata("seed", UINT64_MAX);
    contents.save(path, options);
}

// The same must be found in our file and in xarray's.
static void read(const std::string& path) {
    const tc::Archive file(path);
    const tc::Tensor t = file.tensor("t");
    EXPECT(t.dim_names() == Texts{"y", "x"} && t.slice("0").load().dim_names() == Texts{"x"});
    EXPECT(t.chunks() == tc::Shape{1, 2} && t.to_vector<double>() == std::vector<double>{0, 1, 2, 3, 4, 5});
    const tc::Value attributes = file.attributes("t");
    EXPECT(attributes.contains("units") && !attributes.contains("unit") && attributes.keys().size() >= 4);
    EXPECT(attributes.at("units").as<std::string>() == "K" && attributes.at("level").as<short>() == -2);
    EXPECT(attributes.at("limits").as<std::vector<float>>() == std::vector<float>{0.5f, 9});
    EXPECT(attributes.at("limits").as<tc::Tensor>().cast<double>().to_vector<double>()[1] == 9);
    EXPECT(attributes.at("sources").as<Texts>() == Texts{"buoy", "ship"});
    EXPECT(attributes.at("units").as<Texts>() == Texts{"K"} && file.value("x").as<std::vector<double>>()[2] == 30);
    EXPECT(file.attributes().at("dt").as<double>() == 0.25 &&
           file.attributes().at("seed").as<uint64_t>() == UINT64_MAX);
    EXPECT(file.attributes().at("title").as<std::string>() == "sea" && file.attributes("x").keys().empty());
    THROWS(NO_SUCH_TENSOR, file.attributes("u"));
    THROWS(NO_SUCH_TENSOR, attributes.at("unit"));
}

static void scalars(const std::string& path) {
    tc::Contents().add("step", 300).add("time", 1e300).add("done", true).add("scheme", "rk4").save(path);
    const tc::Archive file(path);
    EXPECT(file.value("step").as<int>() == 300 && file.value("step").as<float>() == 300 &&
           file.value("done").as<bool>());
    EXPECT(file.value("time").as<double>() == 1e300 && file.value("scheme").as<std::string>() == "rk4");
    THROWS(TYPE_MISMATCH, file.value("step").as<uint8_t>());
    THROWS(TYPE_MISMATCH, file.value("step").as<bool>());
    THROWS(TYPE_MISMATCH, file.value("step").as<std::string>());
    THROWS(TYPE_MISMATCH, file.value("time").as<float>());
    THROWS(TYPE_MISMATCH, file.value("time").as<long>());
    THROWS(TYPE_MISMATCH, file.value("scheme").as<double>());
    THROWS(TYPE_MISMATCH, file.value("step").keys());
    THROWS(NO_SUCH_TENSOR, file.value("steps"));
}

static void series(const std::string& path) {
    std::vector<float> u(6);
    const auto append = [&](const tc::Shape& shape) {
        tc::Contents step;
        step.add("u", tc::Tensor::borrow_column_major(u.data(), shape).set_dim_names({"y", "x"})).add("t", u[1] / 2);
        step.append(path, "stack=true compression=zstd chunks=u=2,2,3");
    };
    for (; u[1] < 5; ++u[1]) append({2, 3});
    FAILS(TYPE_MISMATCH, "\"u\"", thrown_by([&] { append({3, 2}); }));
    THROWS(OUT_OF_BOUNDS, tc::truncate(path, 6));
    tc::truncate(path, 3);
    append({2, 3});

    const tc::Archive file(path);
    EXPECT(file.value("t").as<std::vector<double>>() == std::vector<double>{0, 0.5, 1, 2.5});
    EXPECT(file.tensor("u").slice(":, 1, 0").to_vector<float>() == std::vector<float>{0, 1, 2, 5});
    EXPECT(file.tensor("u").dim_names() == Texts{"time", "y", "x"} && file.tensor("u").chunks() == tc::Shape{2, 2, 3});
}

static void refusals() {
    tc::Tensor pair(std::vector<int>{1, 2}, {2});
    THROWS(TYPE_MISMATCH, tc::Value(pair).as<int>());
    THROWS(TYPE_MISMATCH, tc::Value(-1).as<unsigned>());
    THROWS(OUT_OF_BOUNDS, tc::Value(pair).item(2));
    THROWS(OUT_OF_BOUNDS, tc::Value(Texts{"a"}).item(SIZE_MAX));
    THROWS(INVALID_ARGUMENT, pair.set_dim_names({"y", "x"}));
    EXPECT(pair.dim_names().empty() && pair.set_dim_names({"x"}).at<int>({1}) == 2);
    THROWS(LOSSY, tc::save("named.npy", pair));
    THROWS(NO_SUCH_TENSOR, tc::Contents().add("a", pair).set_attribute("b", "units", "m").save("none.cask"));
}

int main() {
    strides();
    refusals();
    for (const std::string extension : {".cask", ".zarr", ".nc", ".h5"}) {
        write("ours" + extension,
              extension == ".cask" ? "chunks=1,2 compression=zstd" : "chunks=1,2 compression=gzip:4");
        read("ours" + extension);
    }
    series("series.cask");
    series("series.zarr");
    read("xarray.zarr");
    read("xarray.nc");
    for (const std::string extension : {".cask", ".npz", ".safetensors", ".zarr", ".h5"})
        scalars("scalars" + extension);
}
