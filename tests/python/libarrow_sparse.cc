// Arrow's C++ is the only other reader and writer of SparseTensor messages; pyarrow does not expose them.
//   sparse IN OUT   writes the matrix and the tensor in IN as COO, CSR, CSC and CSF, with indices of each width
//   dense IN OUT    writes each SparseTensor message in IN as a Tensor message
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/sparse_tensor.h>

using namespace arrow;

int main(int, char** argv) {
  auto in = io::MemoryMappedFile::Open(argv[2], io::FileMode::READ).ValueOrDie();
  auto out = io::FileOutputStream::Open(argv[3]).ValueOrDie();
  int32_t head;
  int64_t body;
  if (std::string(argv[1]) == "dense") {
    while (*in->Tell() < *in->GetSize()) {
      auto tensor = ipc::ReadSparseTensor(in.get()).ValueOrDie()->ToTensor().ValueOrDie();
      if (!ipc::WriteTensor(*tensor, out.get(), &head, &body).ok()) return 1;
    }
    return 0;
  }
  auto matrix = ipc::ReadTensor(in.get()).ValueOrDie(), tensor = ipc::ReadTensor(in.get()).ValueOrDie();
  for (auto index : {int8(), int16(), int32(), int64()}) {
    std::shared_ptr<SparseTensor> all[] = {
        *SparseCOOTensor::Make(*tensor, index), *SparseCSRMatrix::Make(*matrix, index),
        *SparseCSCMatrix::Make(*matrix, index), *SparseCSFTensor::Make(*tensor, index)};
    for (auto& sparse : all) {
      if (!ipc::WriteSparseTensor(*sparse, out.get(), &head, &body).ok()) return 1;
    }
  }
}
