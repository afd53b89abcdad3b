// tensorcask.hpp, on the files of test_programs.py, which also reads what is written here.
#include "expect.h"
#include "tensorcask.hpp"

namespace tc = tensorcask;

static void access() {
    tc::Tensor grid = tc::load("deflated.npz", "grid");
    EXPECT(grid.shape_text() == "2x3x4" && grid.size() == 24 && grid.item_size() == 8 && grid.byte_len() == 192);
    EXPECT(grid.offset({}) == 0 && grid.offset({1}) == 12 && grid.offset({1, 2, 3}) == 23);
    EXPECT(grid.offset({2}) == 24 && grid.offset({2, 1}) == 28 && grid.offset(std::vector<size_t>{0, 1}) == 4);
    THROWS(OUT_OF_BOUNDS, grid.offset({3}));
    THROWS(OUT_OF_BOUNDS, grid.offset({0, 3}));
    THROWS(OUT_OF_BOUNDS, grid.offset({0, 0, 0, 0}));
    EXPECT(grid.at<double>({1, 2}) == 20 && grid.data<double>({2}) - grid.data<double>() == 24);
    EXPECT(grid.bytes({1}) - grid.bytes() == 96);
    THROWS(OUT_OF_BOUNDS, grid.at<double>({2}));
    THROWS(OUT_OF_BOUNDS, grid.bytes({2, 1}));
    THROWS(TYPE_MISMATCH, grid.at<int64_t>({0}));
    THROWS(TYPE_MISMATCH, grid.data<float>());
    THROWS(INVALID_ARGUMENT, grid.slice("0").data<double>());

    const tc::Tensor shared = grid.load();
    grid.at<double>({0}) = -1;
    EXPECT(shared.at<double>({0}) == 0 && grid.at<double>({0}) == -1);
    grid.truncate(5);
    EXPECT(grid.size() == 24);
    grid.truncate(1);
    EXPECT(grid.shape_text() == "1x3x4" && grid.at<double>({0, 2, 3}) == 11);
    grid.truncate(0);
    EXPECT(grid.shape_text() == "0x3x4" && grid.data<double>({0}) == grid.data<double>());
    THROWS(OUT_OF_BOUNDS, grid.at<double>({}));
    THROWS(OUT_OF_BOUNDS, tc::Tensor::zeros("int8", {2, 0}).at<int8_t>({1}));

    tc::Tensor fortran = tc::Archive("fortran.npy").tensor();
    fortran.truncate(1);
    EXPECT(fortran.part({0, 1}, {1, 1}).cast<int>().to_vector<int>() == std::vector<int>{4, 5, 6, 7});
    float two[2];
    fortran.slice("0, 0, 2:").cast<float>().read_into(two, 2);
    EXPECT(two[0] == 2 && two[1] == 3);
    THROWS(TYPE_MISMATCH, fortran.read_into(two, 2));

    tc::Tensor scalar = tc::load("scalar.npy");
    scalar.truncate(0);
    EXPECT(scalar.shape_text() == "scalar" && scalar.offset({}) == 0 && scalar.at<double>({}) == 2.5);
    EXPECT(*tc::load("text.npy").bytes({1}) == std::byte{'d'});
    const tc::Tensor packed = tc::Tensor::zeros("q4_0", {2, 32});
    EXPECT(packed.item_size() == 0 && packed.bytes({1}) - packed.bytes() == 18);
    THROWS(INVALID_ARGUMENT, packed.bytes({0, 1}));

    const tc::Tensor moved = std::move(scalar);
    THROWS(INVALID_ARGUMENT, scalar.load());
    EXPECT(tc::Tensor::from_dlpack(moved.to_dlpack()).load().to_vector<double>()[0] == 2.5);
}

static void files() {
    const std::complex<float> numbers[] = {{1, 2}, {3, 4}};
    const tc::Tensor flags(std::vector<bool>{true, false, true}, {3});
    tc::Contents contents;
    contents.add("flags", flags).add("numbers", tc::Tensor::borrow(numbers, {1, 2}));
    contents.save("cpp.npz");
    contents.append("cpp.npz");
    tc::save("cpp.npy", flags);
    tc::append("cpp.npy", flags.slice(":1"));

    const auto file = tc::Archive::open_bytes(contents.set_metadata("by", "me").to_bytes("format=cask compression=zstd"));
    EXPECT(file.format() == "cask" && file.names() == std::vector<std::string>{"flags", "numbers"});
    EXPECT(file.metadata().at("by") == "me" && file.warnings().empty());
    EXPECT(file.tensor("flags").to_vector<bool>() == std::vector<bool>{true, false, true});
    tc::Contents numbered;
    numbered.add("grid", tc::Tensor(std::vector<int>{0, 1, 2, 3, 4, 5}, {2, 3}));
    const auto grid = tc::Archive::open_bytes(numbered.to_bytes("format=cask chunks=1,2")).tensor("grid");
    EXPECT(grid.chunks() == tc::Shape{1, 2} && flags.chunks().empty());
    EXPECT(grid.take(1, {-1, 0}).take(0, {1}).to_vector<int>() == std::vector<int>{5, 3});
    THROWS(OUT_OF_BOUNDS, grid.take(2, {0}));
    THROWS(INVALID_ARGUMENT, numbered.to_bytes("format=cask chunks=other=1,2"));
    THROWS(NOT_FOUND, tc::load("missing.npy"));
    THROWS(INVALID_ARGUMENT, tc::load(std::string("grid.npy\0more", 13)));
    THROWS(INVALID_ARGUMENT, tc::Tensor(std::vector<int>{1, 2}, {3}));

    // Large enough for the library's threads and its own pages.
    const tc::Tensor large(std::vector<int>(1 << 20, 7), {1 << 20});
    tc::save("large.npy", large);
    EXPECT(tc::load("large.npy").at<int>({(1 << 20) - 1}) == 7);
}

static void labelled() {
    const tc::Labels samples({"system", "atom"}, {0, 1, 0, 7}), properties({"n"}, {0});
    EXPECT(samples.size() == 2 && samples.position({0, 7}) == 1u && !samples.position({7, 0}));
    THROWS(INVALID_ARGUMENT, tc::Labels({"a", "b"}, {1, 2, 3}));
    const tc::TensorBlock slope(tc::Tensor(std::vector<double>{9}, {1, 1}), tc::Labels({"sample"}, {1}), {}, properties);
    const tc::TensorBlock block(tc::Tensor(std::vector<double>{1, 2}, {2, 1}), samples, {}, properties, {{"t", slope}});
    THROWS(INVALID_ARGUMENT, tc::TensorBlock(block.values(), properties, {}, samples));
    tc::TensorMap map(tc::Labels({"key"}, {4}), {block});
    map.set_info("unit", "eV");
    tc::save("cpp.mts", map);

    const auto bytes = tc::Contents().add("m", map).add("b", block).add("l", samples).to_bytes("format=cask");
    const auto file = tc::Archive::borrow(bytes.data(), bytes.size());
    EXPECT(file.labels("l").values()[3] == 7 && file.block("b").gradient("t").values().at<double>({0}) == 9);
    EXPECT(file.block("b").samples().names() == samples.names() && file.block("b").properties().size() == 1);

    std::vector<std::shared_ptr<void>> arrays;
    const auto allocate = [&](const std::string& dtype, const tc::Shape& shape, size_t size) {
        EXPECT(dtype == "float64" && size == shape[0] * shape[1] * 8);
        if (arrays.size() == 3) throw tc::Error(TCASK_IO, "ours");
        return arrays.emplace_back(malloc(size), free);
    };
    {
        const tc::TensorMap loaded = file.tensor_map("m", allocate);
        const tc::Tensor values = loaded.block(0).values();
        EXPECT(values.data<double>() == arrays[0].get() && values.at<double>({1}) == 2);
        EXPECT(loaded.info().at("unit") == "eV" && arrays[1].use_count() == 2);
    }
    THROWS(IO, file.block("b", allocate));
    for (const auto& array : arrays) EXPECT(array.use_count() == 1);
}

int main() {
    access();
    files();
    labelled();
}
