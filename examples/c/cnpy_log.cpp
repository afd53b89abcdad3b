// A program for cnpy, as it is: appends a float64 array of an .npz file to an .npy file.
//     cnpy_log data.npz grid log.npy
#include "cnpy.h"

int main(int argc, char** argv) try {
    if (argc != 4) {
        std::cerr << "usage: cnpy_log IN NAME LOG\n";
        return 2;
    }
    const cnpy::NpyArray rows = cnpy::npz_load(argv[1], argv[2]);
    cnpy::npy_save(argv[3], rows.data<double>(), rows.shape, "a");
    std::cout << cnpy::npy_load(argv[3]).shape[0] << " rows\n";
} catch (const std::runtime_error& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
