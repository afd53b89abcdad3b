"""Builds libarrow_sparse.cc against the Arrow C++ library that comes with pyarrow."""

import subprocess
from pathlib import Path

import pyarrow as pa


def build(folder: Path) -> Path:
    home, program = Path(pa.__file__).parent, folder / "libarrow_sparse"
    library = min(path for path in home.glob("libarrow.*") if path.is_file())
    source = Path(__file__).with_name("libarrow_sparse.cc")
    flags = ["-std=c++20", "-w", f"-I{pa.get_include()}", f"-Wl,-rpath,{home}"]
    subprocess.run(["c++", *flags, source, library, "-o", program], check=True)
    return program
