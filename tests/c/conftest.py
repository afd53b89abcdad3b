"""The installed package, the files of the real libraries, and ways to build and run programs outside the checkout."""

import io
import os
import shlex
import shutil
import subprocess
import warnings
import zipfile
from pathlib import Path

import metatensor
import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

from samples import GRID, IDS, tensor_map

ROOT = Path(__file__).resolve().parents[2]
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-pedantic", "-Werror"]
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--read-inline-info=no"]
VALGRIND += [f"--suppressions={Path(__file__).with_name('rust.supp')}"]


class Package:
    """What scripts/install-c has installed."""

    def __init__(self, prefix):
        self.prefix = prefix
        self.environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
        self.environment.pop("LD_LIBRARY_PATH", None)

    def run(self, *command, status=0, folder=None):
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=self.environment, timeout=500)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def valgrind(self, *command):
        return self.run(*VALGRIND, *command)

    def flags(self, *query):
        return shlex.split(self.run("pkg-config", *query))

    def build(self, source, folder, *flags, packages=("tensorcask",)):
        """Returns a program for each package."""
        compiler, code = "cc" if source.suffix == ".c" else "c++", folder / f"{source.stem}.o"
        self.run(compiler, *STRICT, *flags, *self.flags("--cflags", *packages), "-c", source, "-o", code, folder=folder)
        programs = [folder / f"{source.stem}-{package}" for package in packages]
        for package, program in zip(packages, programs, strict=True):
            self.run(compiler, *flags, code, *self.flags("--libs", package), "-o", program, folder=folder)
        return programs


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("installed") / "a prefix"
    subprocess.run([ROOT / "scripts/install-c", "--debug", prefix], check=True)
    # With debug information, each static link and each start of valgrind takes several times as long.
    subprocess.run(["strip", "-S", *(prefix / "lib").glob("libtensorcask.*[a1]")], check=True)
    yield Package(prefix)
    shutil.rmtree(prefix)


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    return shutil.copytree(ROOT / "examples/c", tmp_path_factory.mktemp("examples") / "c")


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asarray(array), **options)
    return file.getvalue()


def write_arrays():
    arrays = {
        "grid": GRID,
        "numpy_log": GRID,
        "big_endian": GRID.astype(">f8"),
        "fortran": np.asfortranarray(GRID),
        "scalar": 2.5,
        "half": np.ones(1, "f2"),
        "text": ["abc", "def"],
        "long_header": np.ones(2, [(f"field{number}", "f4") for number in range(40)]),
        "wide": np.empty((1 << 32, 0)),
    }
    for name, array in arrays.items():
        np.save(name, array)
    # cnpy leaves no room in a header, so one more digit needs a longer one.
    header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (98, 1, 1, 3, 4), }\n"
    contents = {
        "version2": npy(GRID, version=(2, 0)),
        "several": npy(GRID) + npy(IDS),
        "short": npy(GRID)[:-8],
        "bad_magic": npy(GRID).replace(b"NUMPY", b"LUMPY"),
        "full_header": b"\x93NUMPY\1\0\x46\0" + header + GRID.tobytes() * 49,
    }
    for name, content in contents.items():
        Path(f"{name}.npy").write_bytes(content)


def write_archives():
    np.savez("stored.npz", ids=IDS, grid=GRID)
    np.savez_compressed("deflated.npz", ids=IDS, grid=GRID)
    np.savez_compressed("numpy_log.npz", ids=IDS)
    Path("flipped.npz").write_bytes(Path("stored.npz").read_bytes().replace(GRID.tobytes(), (-GRID).tobytes()))
    np.savez("mixed.npz", objects=np.array([{}]), ids=IDS)
    with zipfile.ZipFile("mixed.npz", "a") as archive:
        archive.writestr("notes.txt", "no array")
    with zipfile.ZipFile("twice.npz", "w") as archive, warnings.catch_warnings(action="ignore"):
        for number, name in enumerate(["no_suffix", "x.npy", "x.npy"]):
            archive.writestr(name, npy(np.int32([number])))
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_matrix(np.eye(2)))
    safetensors.numpy.save_file({"ids": IDS, "grid": GRID}, "model.safetensors", {"by": "me"})
    whole = tensor_map()
    for name, value in {"map": whole, "block": whole.block(0), "labels": whole.keys}.items():
        metatensor.save(f"{name}.mts", value)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Makes a folder of the real libraries' files the working directory."""
    monkeypatch.chdir(tmp_path)
    write_arrays()
    write_archives()
