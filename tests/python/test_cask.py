"""The .cask container, against a reader that knows only its specification."""

import io
import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensorcask as tc
from cask_reader import Reader, Tensor

ROOT = Path(__file__).parents[2]
MADE = runpy.run_path(str(ROOT / "scripts/make_cask_fixtures.py"))
CODECS = MADE["CODECS"]
RECORD = (16, [("id", "number", 0, "int16", ()), ("xy", None, 4, "float32", (2,))])


def spelled(value):
    """As the reader gives it."""
    if isinstance(value, dict):
        return {key: spelled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [spelled(item) for item in value]
    if isinstance(value, np.ndarray):
        dtype = value.dtype.str if value.dtype.char in "USVMm" else value.dtype.name
        return Tensor(RECORD if value.dtype.names else dtype, value.shape, value.tobytes(), None)
    return value


@pytest.fixture(scope="module", params=["kept", "written now"])
def folder(request, tmp_path_factory):
    if request.param == "kept":
        return MADE["FOLDER"]
    folder = tmp_path_factory.mktemp("cask")
    MADE["write_all"](folder)
    return folder


def read_both_ways(path, wanted):
    reader = Reader(path.read_bytes())
    # repr tells 1 from True and from 1.0, and shows the order of keys.
    assert repr(reader.root) == repr(spelled(wanted))
    assert repr(spelled(tc.load(path))) == repr(spelled(wanted))
    return reader


def test_every_codec_is_as_specified(folder):
    seen = {codec: read_both_ways(folder / f"{codec}.cask", MADE["arrays"](codec)).seen for codec in CODECS}
    assert seen["none"] == set()
    assert seen["auto"] >= {"stored", "constant", "zstd", "bits", "planes", "none", "rotate", "differences"}
    assert "pco" in seen["max"]
    assert all(seen[codec] == {"stored", codec} for codec in ("zstd", "lz4", "deflate"))


def test_every_value_is_as_specified(folder):
    reader = read_both_ways(folder / "values.cask", MADE["values"]())
    assert reader.metadata == tc.open(folder / "values.cask").metadata == MADE["METADATA"]
    assert reader.root["tied"][0] is reader.root["tied"][1]
    assert np.shares_memory(*tc.load(folder / "values.cask")["tied"])


def test_appends_are_as_specified(folder):
    read_both_ways(folder / "appended.cask", {"rows": np.arange(40), "step": 3})


def test_grids_are_as_specified(folder):
    wanted = MADE["chunked"]()
    wanted = {name: wanted[name] for name in ("pages", "plain", "blocks", "empty")}
    reader = read_both_ways(folder / "chunked.cask", wanted)
    assert reader.chunk_shapes == [(1, 2), (2, 3), (4, 91, 199), (8, 3)]
    assert [tensor.chunks for tensor in tc.open(folder / "chunked.cask").values()] == reader.chunk_shapes


def test_segments_that_have_grown_are_as_specified(folder):
    steps = np.arange(40 * 42, dtype=np.int16).reshape(40, 42)
    read_both_ways(folder / "steps.cask", {"plain": steps, "coded": steps})


def test_dimension_names_are_as_specified(folder):
    wanted = Tensor("float4_e2m1fn", (2, 4), b"\x10\x32\x54\x76", ["row", ""])
    assert Reader((folder / "named.cask").read_bytes()).root == {"packed": wanted}
    assert tc.open(folder / "named.cask")["packed"].dim_names == ("row", "")


def test_the_example_of_the_specification():
    example = (ROOT / "docs/cask-format.md").read_text().split("## Example")[1]
    file = bytes.fromhex("".join(re.findall(r"^(?:[0-9a-f]{2}\b ?)+", example, re.MULTILINE)))
    assert file == tc.dumps({"step": 7, "w": np.array([1, 2, 3], np.uint8)}, format="cask")


def test_uncompressed_tensors_are_mapped_and_others_loaded(tmp_path):
    path, weight = tmp_path / "a.cask", np.arange(50_000.0)
    tc.save(path, {"odd": np.ones(3, np.uint8), "weight": weight, "grown": weight})
    tc.append(path, {"grown": weight[:5] + 1, "packed": weight + 1}, compression="auto")
    loaded = tc.load(path, mmap=True)
    assert loaded["weight"].ctypes.data % 64 == 0 and not loaded["weight"].flags.writeable
    np.testing.assert_array_equal(loaded["weight"], weight)
    np.testing.assert_array_equal(loaded["packed"], weight + 1)
    assert loaded["grown"][-6:].tolist() == [49_999, 1, 2, 3, 4, 5]


def test_the_command_appends_in_place(cli, tmp_path):
    np.savez(tmp_path / "first.npz", rows=np.arange(6).reshape(2, 3))
    np.savez(tmp_path / "more.npz", rows=np.arange(6, 9).reshape(1, 3), other=np.ones(2))
    path = tmp_path / "log.cask"
    cli("convert", "first.npz", "log.cask", "--compress", "auto")
    before, inode = path.read_bytes(), path.stat().st_ino
    cli("convert", "more.npz", "log.cask", "--append")
    assert path.stat().st_ino == inode and path.read_bytes()[56:].startswith(before[56:])
    read_both_ways(path, {"rows": np.arange(9).reshape(3, 3), "other": np.ones(2)})


def test_the_command_writes_to_a_pipe(binary):
    arrays, npz = MADE["arrays"]("none"), io.BytesIO()
    del arrays["weights"]
    np.savez(npz, **arrays)
    command = [binary, "convert", "-", "-", "--format", "cask", "--compress", "auto"]
    piped = subprocess.run(command, input=npz.getvalue(), capture_output=True, check=True).stdout
    assert piped == tc.dumps(arrays, format="cask", compression="auto")
