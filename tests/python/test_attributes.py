"""The attributes of tensors and groups, on every route."""

import json

import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy

import tensorcask as tc

TREE = {"run": {"t": np.arange(3.0), "p": np.ones(2)}, "x": np.zeros(4)}
ATTRIBUTES = {"run/t": {"units": "K", "range": [0, 2.5]}, "run": {"seed": 7}}
HOLDERS = ["cask", "safetensors"]


@pytest.fixture
def source(tmp_path):
    tc.save(tmp_path / "source.cask", TREE, attributes=ATTRIBUTES)
    return tmp_path / "source.cask"


@pytest.mark.parametrize("format", HOLDERS)
def test_they_come_back_after_a_save_or_a_conversion(source, tmp_path, format):
    tc.save(saved := tmp_path / f"saved.{format}", TREE, attributes=ATTRIBUTES)
    tc.convert(source, converted := tmp_path / f"converted.{format}", strict=True)
    for file in map(tc.open, (saved, converted)):
        assert (file.attributes, file.metadata) == (ATTRIBUTES, {})
        assert (file["run/t"].attrs, file["x"].attrs) == (ATTRIBUTES["run/t"], {})


def test_the_safetensors_package_reads_such_a_file(source, tmp_path):
    tc.convert(source, tmp_path / "out.safetensors")
    assert sorted(safetensors.numpy.load_file(tmp_path / "out.safetensors")) == ["run/p", "run/t", "x"]


def test_cask_holds_any_value(tmp_path):
    tc.save(tmp_path / "a.cask", TREE, attributes={"x": {"flags": np.int8([1, 2]), "fill": float("inf"), "raw": b"\0"}})
    attrs = tc.open(tmp_path / "a.cask")["x"].attrs
    assert (attrs["flags"].dtype, attrs["flags"].tolist(), attrs["fill"], attrs["raw"]) == ("i1", [1, 2], np.inf, b"\0")


def test_they_follow_a_rename_a_root_and_a_choice(source, tmp_path):
    out = tmp_path / "out.cask"
    tc.convert(source, out, rename={"^run/t$": "run/heat"})
    assert tc.open(out).attributes == {"run/heat": ATTRIBUTES["run/t"], "run": {"seed": 7}}
    tc.convert(source, out, root="run")
    assert (tc.open(out).attributes, tc.open(out).metadata) == ({"t": ATTRIBUTES["run/t"]}, {"seed": 7})
    tc.convert(source, out, only="x")
    assert tc.open(out).attributes == {}


@pytest.mark.parametrize("format", HOLDERS)
def test_an_append_and_a_writer_keep_them(tmp_path, format):
    path = tmp_path / f"log.{format}"
    with tc.Writer(path, attributes={"t": {"units": "K"}}) as writer:
        writer.add("x", np.zeros(1))
        writer.append("t", np.zeros(2))
    tc.append(path, {"t": np.ones(1), "p": np.ones(1)}, attributes={"p": {"units": "Pa"}})
    tc.append(path, {"t": np.ones(1)})
    assert tc.open(path).attributes == {"t": {"units": "K"}, "p": {"units": "Pa"}}
    assert tc.load(path)["t"].tolist() == [0, 0, 1, 1]


def test_a_set_of_shards_keeps_them(source, tmp_path):
    tc.convert(source, tmp_path / "set.safetensors", max_shard_size=20, strict=True)
    assert tc.open(tmp_path / "set.safetensors.index.json").attributes == ATTRIBUTES


def test_lazy_tensors_open_files_and_tables_bring_theirs(source, tmp_path):
    file, out = tc.open(source), tmp_path / "out.cask"
    table = pa.table({"label": [1]}).replace_schema_metadata({"by": "me"})
    tc.save(out, {"a": file["run/t"], "file": file, "table": table}, attributes={"a": {"units": "C"}})
    assert tc.open(out).attributes == {
        "a": {"units": "C", "range": [0, 2.5]},
        "file/run/t": ATTRIBUTES["run/t"],
        "file/run": {"seed": 7},
        "table": {"by": "me"},
    }
    tc.save(out, file["run/t"])
    assert tc.open(out).metadata == tc.open(out)["out"].attrs == ATTRIBUTES["run/t"]
    with tc.Writer(out) as writer:
        writer.add("b", file["run/t"])
    assert tc.open(out).attributes == {"b": ATTRIBUTES["run/t"]}


def test_a_format_without_a_place_says_so(source, tmp_path):
    out = tmp_path / "out.npz"
    with pytest.raises(tc.Error, match='no place for the attributes of "x"'):
        tc.save(out, TREE, attributes={"x": {"units": "m"}})
    with pytest.raises(tc.Error, match="no place for the attributes"):
        tc.save(out, {"file": tc.open(source)})
    assert not out.exists()
    with pytest.warns(tc.LossWarning, match="no place for the attributes"):
        tc.convert(source, out)
    with pytest.warns(tc.LossWarning, match='no place for the attributes of "a"'):
        tc.save(out, {"a": tc.open(source)["run/t"]})
    assert np.load(out)["a"].tolist() == [0, 1, 2]


def test_a_mistake_is_named(tmp_path):
    with pytest.raises(KeyError, match='attributes are given for "y"'):
        tc.save(tmp_path / "a.cask", TREE, attributes={"y": {"units": "m"}})
    with pytest.raises(TypeError, match="the attributes of 'units' must be a dict"):
        tc.save(tmp_path / "a.cask", TREE, attributes={"units": "m"})


def test_the_command_lists_them(source, cli):
    assert json.loads(cli("ls", "--json", source).stdout)["attributes"] == ATTRIBUTES
    assert "run/t: units" in cli("ls", source).stdout
