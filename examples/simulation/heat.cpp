// Heat spreads through a plate, and every step is kept. Kill it at any moment and run it again: it goes on.
//
// c++ -std=c++17 heat.cpp $(pkg-config --cflags --libs tensorcask) -o heat && ./heat heat.cask
#include <algorithm>
#include <iostream>

#include "tensorcask.hpp"

namespace tc = tensorcask;
using Field = std::vector<float>;

constexpr std::size_t STEPS = 1000;
constexpr std::size_t SIDE = 32;
constexpr double RATE = 0.2;
// A real simulation keeps all that it needs for a restart only now and then.
constexpr std::size_t RESTART_EVERY = 100;

// One step of explicit diffusion, with the edges held cold.
static Field advance(const Field& u) {
    Field after = u;
    for (std::size_t y = 1; y < SIDE - 1; ++y) {
        for (std::size_t at = y * SIDE + 1; at < (y + 1) * SIDE - 1; ++at) {
            after[at] += float(RATE) * (u[at - SIDE] + u[at + SIDE] + u[at - 1] + u[at + 1] - 4 * u[at]);
        }
    }
    return after;
}

// A hot square in the middle of the plate as step 0. The coordinates are no series, as each has the name of its axis.
static void create(const std::filesystem::path& path) {
    Field u(SIDE * SIDE);
    for (std::size_t y = 12; y < 20; ++y) std::fill_n(&u[y * SIDE + 12], 8, 100.0f);
    std::vector<double> x(SIDE);
    for (std::size_t at = 0; at < SIDE; ++at) x[at] = double(at) / (SIDE - 1);

    tc::Contents first;
    first.add("u", tc::Tensor(u, {SIDE, SIDE}).set_dim_names({"y", "x"})).set_attribute("u", "units", "K");
    first.add("time", 0.0);
    first.add("y", tc::Tensor(x, {SIDE}).set_dim_names({"y"})).add("x", tc::Tensor(x, {SIDE}).set_dim_names({"x"}));
    first.append(path, "stack=true compression=zstd");
}

static void run(const std::filesystem::path& path) {
    if (!std::filesystem::exists(path)) create(path);
    const std::size_t last = tc::Archive(path).tensor("time").size() - 1;
    const std::size_t start = last - last % RESTART_EVERY;
    tc::truncate(path, start + 1);
    Field u = tc::Archive(path).tensor("u").slice("-1").to_vector<float>();
    std::cout << "going on from step " << start << std::endl;

    for (std::size_t step = start + 1; step < STEPS; ++step) {
        u = advance(u);
        tc::Contents state;
        state.add("u", tc::Tensor::borrow(u.data(), {SIDE, SIDE})).add("time", double(step) * RATE);
        // Without a sync the file survives any kill, but not a loss of power.
        state.append(path, "stack=true sync=false");
        if (step % 50 == 0) {
            std::cout << "step " << step << ": at most " << *std::max_element(u.begin(), u.end()) << " K" << std::endl;
        }
    }
}

int main(int count, char** arguments) {
    try {
        if (count != 2) throw std::invalid_argument("give the path of the file to write");
        run(arguments[1]);
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
