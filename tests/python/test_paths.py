"""Paths with spaces, other scripts and invalid UTF-8, and JSON indexes as editors save them."""

import codecs
import os
from pathlib import Path

import numpy as np
import pytest

import tensorcask as tc
from written import KINDS, one, read, several

pytestmark = pytest.mark.usefixtures("in_tmp_path")
NOT_UTF8 = os.fsdecode(b"caf\xe9 \xff")
every_word = pytest.mark.parametrize("word", ["my best run", "模型 وزن é", "50% {a} [b] #?", NOT_UTF8], ids=ascii)
EDITS = {
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text,
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "both, with tabs and blank lines": lambda text: codecs.BOM_UTF8 + b"\r\n" + text.replace(b"\n", b"\r\n\t"),
}


@every_word
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_every_format_under_an_odd_name_in_an_odd_folder(kind, word):
    kind.save(1)
    os.mkdir(word)
    kind.save(1, word)
    assert read(Path(word, kind.path)) == read(os.fsencode(word)) == read(kind.path)
    renamed = kind._replace(path=word + kind.path)
    if kind.is_set and word == NOT_UTF8:
        with pytest.raises(ValueError, match="must be UTF-8"):
            renamed.save(1)
    else:
        renamed.save(1)
        assert read(renamed.path) == read(kind.path)


@every_word
def test_the_commands(cli, word):
    os.mkdir(word)
    source, target = f"{word}/{word}.npz", f"{word}/{word}.cask"
    tc.save(source, several(1))
    cli("convert", source, target)
    assert cli.json("diff", source, target)["equal"]
    cli("convert", source, target, "--append")
    assert tc.open(target)["a"].shape == (8, 3)
    for command in ("ls", "stats", "verify"):
        assert cli.json(command, target)
    assert "12" in cli("show", target, "a").stdout
    cli("plot", target, "a", "--output", f"{word}.png")
    assert Path(f"{word}.png").read_bytes().startswith(b"\x89PNG")
    assert "missing" in cli("ls", f"{word}/missing.npz", status=1).stderr


@pytest.mark.parametrize("word", ["my best run", "模型 وزن é", NOT_UTF8], ids=ascii)
def test_shards_of_samples(cli, word):
    os.mkdir(word)
    with tc.ShardWriter(f"{word}/s-%d.tar", 2, index=f"{word}/index.json") as writer:
        writer.write_rows({"x": one(1)})
    tc.save("x.npz", {"x": one(1)})
    cli("shard", "x.npz", f"{word}/{word}-%d.tar", "--max-samples", 2)
    for source in ("s-{0..1}.tar", "index.json", word + "-{0..1}.tar"):
        assert np.array_equal(tc.Dataset(f"{word}/{source}")[:]["x.npy"], one(1))


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_indexes_as_editors_save_them(edit):
    KINDS[".safetensors, sharded"].save(1)
    with tc.ShardWriter("s-%d.tar", 2, index="index.json") as writer:
        writer.write_rows({"x": one(1)})
    for index in map(Path, ["x.safetensors.index.json", "index.json"]):
        whole = read(index)
        index.write_bytes(edit(index.read_bytes()))
        assert read(index) == whole
    assert np.array_equal(tc.Dataset("index.json")[:]["x.npy"], one(1))
