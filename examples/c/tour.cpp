// A tour of tensorcask.hpp and cnpy.h, which calls every function. It writes files named tour.* where it runs.
#include <cassert>
#include <cstdlib>
#include <iostream>

#include "cnpy.h"
#include "tensorcask.hpp"

namespace tc = tensorcask;

static const float GRID[] = {0, 1, 2, 3, 4, 5};

static void tensors_in_memory() {
    const tc::Tensor grid = tc::Tensor::borrow(GRID, {2, 3});
    assert(grid.dtype() == "float32" && grid.shape() == (tc::Shape{2, 3}) && grid.shape_text() == "2x3");
    assert(grid.rank() == 2 && grid.size() == 6 && grid.item_size() == 4 && grid.byte_len() == 24);
    assert(grid.at<float>({1, 2}) == 5 && grid.offset({1}) == 3 && grid.data<float>({1}) == GRID + 3);
    assert(tc::Tensor::from_dlpack(grid.to_dlpack()).load().to_vector<float>().back() == 5);

    tc::Tensor zeros = tc::Tensor::zeros("uint8", {100, 2});
    *zeros.bytes({0, 1}) = std::byte{7};
    zeros.truncate(1);
    assert(zeros.to_vector<uint8_t>() == (std::vector<uint8_t>{0, 7}));
}

static void files() {
    tc::Contents contents;
    contents.add("grid", tc::Tensor::borrow(GRID, {2, 3})).set_metadata("unit", "eV");
    contents.save("tour.cask", "compression=auto");
    contents.append("tour.cask");

    const tc::Archive file("tour.cask");
    assert(file.format() == "cask" && file.names()[0] == "grid");
    assert(file.metadata()["unit"] == "eV" && file.warnings().empty());
    double column[4];
    file.tensor("grid").slice(":, -1").cast<double>().read_into(column, 4);
    float corner;
    file.tensor("grid").part({3, 2}, {1, 1}).read_bytes_into(&corner, sizeof corner);
    assert(column[3] == 5 && corner == 5);

    tc::save("tour.npy", file.tensor());
    tc::append("tour.npy", tc::Tensor(std::vector<float>{6, 7, 8}, {1, 3}));
    assert(tc::load("tour.npy").shape_text() == "5x3");

    // The C interface takes the same handles.
    const char* format = nullptr;
    tc::check(tcask_archive_format(file.c_handle(), &format));
    try {
        file.tensor("gird");
    } catch (const tc::Error& error) {
        assert(error.status() == TCASK_NO_SUCH_TENSOR);
    }
}

// Stands in for an Eigen::MatrixXf.
struct Matrix {
    const float* data() const { return GRID; }
    long rows() const { return 2; }
    long cols() const { return 3; }
    long rowStride() const { return 1; }
    long colStride() const { return 2; }
};

static void scalars_attributes_and_strides() {
    tc::Contents contents;
    contents.add("t", tc::Tensor::borrow_column_major(GRID, {2, 3}).set_dim_names({"y", "x"}));
    contents.add("same", tc::Tensor::borrow_matrix(Matrix()))
        .add("odd", tc::Tensor::borrow_strided(GRID + 1, {3}, {2}));
    contents.add("time", 0.5).set_attribute("t", "units", "K").set_attribute("t", "range", std::vector<int>{0, 5});
    contents.save("tour.cask", "chunks=1,3");

    const tc::Archive file("tour.cask");
    assert(file.value("time").as<double>() == 0.5 && file.value("time").kind() == "float");
    const tc::Value attributes = file.attributes("t");
    assert(attributes.keys()[0] == "units" && attributes.contains("range"));
    assert(attributes.at("range").size() == 2 && attributes.at("range").item(1).as<int>() == 5);
    assert(file.tensor("t").dim_names()[1] == "x" && file.tensor("same").transpose().to_vector<float>()[1] == GRID[1]);
    assert(file.tensor("t").chunks()[1] == 3 && file.tensor("t").take(1, {-1}).to_vector<float>()[0] == 4);
}

static void labelled_tensors() {
    const tc::Labels atoms({"system", "atom"}, {0, 0, 0, 7}), n({"n"}, {0, 1, 2});
    assert(atoms.names()[1] == "atom" && atoms.size() == 2 && atoms.values()[3] == 7 && atoms.position({0, 7}) == 1u);
    const tc::Tensor grid = tc::Tensor::borrow(GRID, {2, 3});
    const tc::TensorBlock gradient(grid, tc::Labels({"sample"}, {0, 1}), {}, n);
    const tc::TensorBlock block(grid, atoms, {}, n, {{"strain", gradient}});
    tc::TensorMap map(tc::Labels({"z"}, {8}), {block});
    map.set_info("unit", "eV");

    const auto bytes = tc::Contents().add("map", map).add("block", block).add("n", n).to_bytes("format=cask");
    const tc::TensorMap loaded = tc::Archive::open_bytes(bytes).tensor_map("map");
    assert(loaded.keys().size() == loaded.size() && loaded.info()["unit"] == "eV");
    const tc::TensorBlock first = loaded.block(0);
    assert(first.samples().size() == 2 && first.components().empty() && first.properties().size() == 3);
    assert(first.gradient(first.gradients()[0]).values().shape_text() == "2x3");

    const tc::Archive file = tc::Archive::borrow(bytes.data(), bytes.size());
    const tc::Allocate mine = [](const std::string&, const tc::Shape&, std::size_t size) {
        return std::shared_ptr<void>(std::malloc(size), std::free);
    };
    assert(file.block("block", mine).values().size() == 6 && file.labels("n").size() == 3);
}

static void cnpy_calls() {
    cnpy::npy_save("tour.npy", GRID, {2, 3});
    assert(cnpy::npy_load("tour.npy").as_vec<float>().size() == 6);
    cnpy::npz_save("tour.npz", "grid", GRID, {2, 3});
    cnpy::npz_save("tour.npz", "ids", std::vector<int>{7, 8}, "a");
    const cnpy::NpyArray ids = cnpy::npz_load("tour.npz", "ids");
    assert(ids.data<int>()[1] == 8 && ids.num_bytes() == 8 && std::string(ids.dtype()) == "int32");
    assert(cnpy::npz_load("tour.npz").size() == 2);
}

int main() {
    tensors_in_memory();
    files();
    scalars_attributes_and_strides();
    labelled_tensors();
    cnpy_calls();
    std::cout << "tensorcask " << tcask_version() << '\n';
}
