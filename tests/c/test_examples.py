"""The examples build against the installed package, by CMake and by pkg-config, shared and static."""

import os
import re
from pathlib import Path

import metatensor
import numpy as np
import pytest
import safetensors.numpy

from conftest import ROOT
from samples import GRID, assert_holds, tensor_map

pytestmark = pytest.mark.usefixtures("files")
SOURCES = ["first_rows.c", "scale_map.cpp", "cnpy_log.cpp"]


def check(package, run, programs, is_shared):
    first_rows, scale_map, cnpy_log = programs
    for program in programs:
        assert ("libtensorcask.so.1" in package.run("ldd", program)) == is_shared
    np.save("log.npy", GRID)

    assert run(first_rows, "deflated.npz", "ids", "rows.safetensors") == "ids int32 3\ngrid float64 2 3 4\n"
    assert_holds(safetensors.numpy.load_file("rows.safetensors")["ids"], np.float32([7, 8]))
    assert run(scale_map, "map.mts", "2", "scaled.mts") == "block 0: 2x3x2\nblock 1: 2x3x2\n"
    metatensor.equal_raise(metatensor.load("scaled.mts"), tensor_map(2))
    assert metatensor.load("scaled.mts").info() == {"unit": "eV"}
    assert run(cnpy_log, "deflated.npz", "grid", "log.npy") == "4 rows\n"
    assert_holds(np.load("log.npy"), np.concatenate([GRID, GRID]))

    for program in programs:
        assert "missing.npz" in package.run(program, "missing.npz", "1", "out.npy", status=1)
    for written in ["rows.safetensors", "scaled.mts", *programs]:
        Path(written).unlink()


def test_cmake_under_valgrind(package, examples, tmp_path):
    build = tmp_path / "build"
    for target in ["tensorcask", "static"]:
        settings = [f"-DCMAKE_PREFIX_PATH={package.prefix}", f"-DLIBRARY=tensorcask::{target}"]
        package.run("cmake", "-S", examples, "-B", build, *settings)
        package.run("cmake", "--build", build, "--parallel", "2")
        check(package, package.valgrind, [build / Path(source).stem for source in SOURCES], target != "static")


def test_pkg_config_under_the_sanitizers(package, examples, tmp_path):
    def build(source):
        flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        flags.append("-std=c11" if source.endswith(".c") else "-std=c++17")
        return package.build(examples / source, tmp_path, *flags, packages=["tensorcask", "tensorcask-static"])

    shared, static = zip(*map(build, SOURCES), strict=True)
    check(package, package.run, shared, is_shared=True)
    check(package, package.run, static, is_shared=False)


def test_the_programs_in_the_docs_and_in_the_released_docs_run(package, tmp_path):
    pages = (ROOT / "docs/c.md").read_text() + (ROOT / "tests/released/c.md").read_text()
    blocks = re.findall(r"(?ms)^```(c|cpp)\n(.*?)^```", pages)
    assert len(blocks) >= 4
    for suffix, code in dict.fromkeys(blocks):
        source = tmp_path / f"page.{suffix}"
        source.write_text(code)
        (program,) = package.build(source, tmp_path, "-std=c99" if suffix == "c" else "-std=c++17")
        assert package.run(program) == re.search("// prints (.*)", code)[1] + "\n"


@pytest.mark.parametrize(("source", "standard"), [("tour.c", "c99"), ("tour.cpp", "c++17")])
def test_a_tour_runs_in_an_odd_folder(package, examples, tmp_path, source, standard):
    (program,) = package.build(examples / source, tmp_path, f"-std={standard}", "-fsanitize=address,undefined")
    (folder := tmp_path / os.fsdecode(b"caf\xe9 \xe6\xa8\xa1")).mkdir()
    assert package.run(program, folder=folder).startswith("tensorcask ")


def test_the_examples_call_every_function(package, examples):
    calls = "".join(source.read_text() for source in examples.glob("*.c*"))
    include = package.prefix / "include"
    names = re.findall(r"(?m)^\w.*?(tcask_\w+)\(", (include / "tensorcask.h").read_text())
    for header in include.rglob("*.hpp"):
        text = re.sub(r"(?s)namespace detail {.*?}  // namespace detail", "", header.read_text())
        names += re.findall(r"///.*\n(?: *template.*\n)?(?! *///).*? ([a-z_]*[a-z])\(.*\) .*{", text)
    assert len(names) > 100
    assert [name for name in names if not re.search(rf"\b{name}[(<]", calls)] == []
