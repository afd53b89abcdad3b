"""Runs the test programs under valgrind, and reads what they wrote with the real libraries."""

import subprocess
import zipfile
from pathlib import Path

import metatensor
import numpy as np
import pytest
import safetensors

from conftest import npy
from samples import GRID, IDS, assert_holds, assert_members, labels, tensor_map

pytestmark = pytest.mark.usefixtures("files")
HERE = Path(__file__).parent


def test_the_c_interface(package, tmp_path):
    package.valgrind(*package.build(HERE / "c_interface.c", tmp_path, "-std=c99", "-pthread", "-g"))

    rows = np.int32([[5, 2], [3, 4]])
    assert_holds(np.load("c_rows.npy"), np.int32([[1, 2], [3, 4], *rows]))
    assert Path("c_buffer.npy").read_bytes() == npy(rows)
    assert_members("c_named.npz", rows=rows, flag=np.array(False))
    with safetensors.safe_open("c_named.safetensors", "np") as file:
        assert file.metadata() == {"unit": "eV"}
        assert_holds(file.get_tensor("rows"), rows)
    for way in "01":
        metatensor.equal_raise(metatensor.load(f"c_{way}_map.mts"), tensor_map())
        metatensor.equal_block_raise(metatensor.load_block(f"c_{way}_block.mts"), tensor_map().block(0))
        assert metatensor.load_labels(f"c_{way}_labels.mts") == tensor_map().keys


def test_no_byte_of_a_destination_is_read_before_it_is_written(package, tmp_path):
    flags = np.uint8([0, 1, 7]).view(bool)
    np.save("flags.npy", flags)
    names = ["deflated.npz", "big_endian.npy", "fortran.npy", "sparse.npz", "flags.npy"]
    package.valgrind(*package.build(HERE / "fresh_memory.c", tmp_path, "-std=c99", "-g"), *names)
    expected = [IDS, GRID, GRID, GRID, np.eye(2), np.uint8([0, 1, 1])]
    assert Path("fresh.bin").read_bytes() == b"".join(array.tobytes() for array in expected)


def test_dlpack(package, tmp_path):
    # metatensor carries DLPack's own header.
    (header,) = Path(metatensor.__file__).parent.rglob("dlpack.h")
    package.valgrind(*package.build(HERE / "dlpack.c", tmp_path, "-std=c11", "-g", "-isystem", header.parent))


def test_the_cpp_interface(package, tmp_path):
    package.valgrind(*package.build(HERE / "cpp_interface.cpp", tmp_path, "-std=c++17", "-g1"))

    assert_members("cpp.npz", flags=np.array([True, False, True] * 2), numbers=np.complex64([[1 + 2j, 3 + 4j]] * 2))
    assert_holds(np.load("cpp.npy"), np.array([True, False, True, True]))
    written = metatensor.load("cpp.mts")
    block = written.block(key=4)
    assert (written.info(), block.samples) == ({"unit": "eV"}, labels(["system", "atom"], [[0, 1], [0, 7]]))
    assert (block.values.tolist(), block.gradient("t").values.tolist()) == ([[1], [2]], [[9]])


@pytest.fixture(scope="module")
def cnpy(package, tmp_path_factory):
    return package.build(HERE / "cnpy_faults.cpp", tmp_path_factory.mktemp("cnpy"), "-std=c++11", "-g1")[0]


def test_cnpy_has_none_of_its_faults(package, cnpy):
    mixed = Path("mixed.npz").read_bytes()
    package.valgrind(cnpy)

    expected = {
        "cnpy_int8": np.int8([-1, 2]),
        "cnpy_char": np.int8([97]),
        "cnpy_long_long": np.uint64([2**64 - 1]),
        "cnpy_complex": np.complex128([1 + 2j]),
        "cnpy_struct": np.int16([1, 2]).view("V4"),
        "cnpy_empty": np.float32([]),
        "cnpy_scalar": np.array(True),
        "cnpy_new": np.concatenate([GRID] * 2),
        "numpy_log": np.concatenate([GRID] * 2),
        "full_header": np.concatenate([GRID] * 50).reshape(100, 1, 1, 3, 4),
    }
    for name, array in expected.items():
        assert Path(f"{name}.npy").read_bytes() == npy(array), name
    assert_holds(np.load("cnpy_long_double.npy"), np.longdouble([1.5]))
    assert_members("cnpy.data", x=np.float32([2, 3]), grid=GRID)
    assert_members("cnpy_new.npz", x=np.float64([0, 1]))
    assert_members("numpy_log.npz", ids=IDS, more=np.float64([0, 1]))
    assert Path("cnpy.data").read_bytes().index(GRID.tobytes()) % 64 == 0
    assert Path("mixed.npz").read_bytes() == mixed


def test_cnpy_counts_members_past_16_bits(package, cnpy):
    with zipfile.ZipFile("many.npz", "w") as archive:
        member = npy(IDS)
        for number in range(1 << 16):
            archive.writestr(f"{number}.npy", member)
    package.run(cnpy, "members")
    with np.load("many.npz") as archive:
        assert (len(archive), archive["last"], archive["65535"][2]) == ((1 << 16) + 1, [1], 9)


def test_cnpy_counts_bytes_past_32_bits(cnpy):
    # The zeros become holes, so the file takes no room.
    with subprocess.Popen([cnpy, "bytes"], stdout=subprocess.PIPE) as program:
        subprocess.run(["cp", "--sparse=always", "/dev/stdin", "large.npz"], stdin=program.stdout, check=True)
    assert program.returncode == 0
    with zipfile.ZipFile("large.npz") as archive, archive.open("x.npy") as member:
        np.lib.format.read_magic(member)
        (count,), _, _ = np.lib.format.read_array_header_1_0(member)
        assert count == (1 << 32) + 8 == archive.getinfo("x.npy").file_size - member.tell()
    with open("large.npz", "rb") as file:
        start = file.read(1024).index(b"\x93NUMPY")
        file.seek(start + archive.getinfo("x.npy").file_size - 2)
        assert file.read(2) == b"\0\5"
