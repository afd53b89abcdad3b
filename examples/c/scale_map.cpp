// Multiplies all values and gradients of a float64 TensorMap by a factor.
//     scale_map energies.mts 27.2114 in_ev.mts
#include <iostream>

#include "tensorcask.hpp"

namespace tc = tensorcask;

static tc::TensorBlock scaled(const tc::TensorBlock& block, double factor) {
    tc::Tensor values = block.values();
    double* elements = values.data<double>();  // A copy, since the block shares them.
    for (std::size_t at = 0; at < values.size(); ++at) elements[at] *= factor;

    std::vector<std::pair<std::string, tc::TensorBlock>> gradients;
    for (const std::string& name : block.gradients())
        gradients.emplace_back(name, scaled(block.gradient(name), factor));
    return tc::TensorBlock(values, block.samples(), block.components(), block.properties(), gradients);
}

int main(int argc, char** argv) try {
    if (argc != 4) {
        std::cerr << "usage: scale_map IN FACTOR OUT\n";
        return 2;
    }
    const tc::TensorMap map = tc::Archive(argv[1]).tensor_map();
    std::vector<tc::TensorBlock> blocks;
    for (std::size_t row = 0; row < map.size(); ++row) {
        blocks.push_back(scaled(map.block(row), std::stod(argv[2])));
        std::cout << "block " << row << ": " << blocks.back().values().shape_text() << '\n';
    }
    tc::TensorMap result(map.keys(), blocks);
    for (const auto& [key, text] : map.info()) result.set_info(key, text);
    tc::save(argv[3], result);
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
