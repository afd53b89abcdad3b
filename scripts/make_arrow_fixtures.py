"""Has Arrow's C++ write crates/tensorcask/tests/fixtures/sparse.tensor. It needs pyarrow and a C++ compiler."""

import runpy
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

ROOT = Path(__file__).parents[1]


def main() -> None:
    counts = np.arange(60, dtype=np.float32)
    elements = np.where(counts % 7 == 3, counts, 0)
    with tempfile.TemporaryDirectory() as folder:
        program = runpy.run_path(str(ROOT / "tests/python/libarrow.py"))["build"](Path(folder))
        dense = f"{folder}/dense.tensor"
        with pa.OSFile(dense, "wb") as file:
            for shape in [(5, 12), (5, 3, 4)]:
                pa.ipc.write_tensor(pa.Tensor.from_numpy(elements.reshape(shape)), file)
        subprocess.run([program, "sparse", dense, ROOT / "crates/tensorcask/tests/fixtures/sparse.tensor"], check=True)


if __name__ == "__main__":
    main()
