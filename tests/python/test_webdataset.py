"""Shards, against the real webdataset library and Python's tarfile."""

import bz2
import gzip
import io
import itertools
import json
import lzma
import math
import os
import pickle
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from braceexpand import braceexpand
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorcask as tc
import webdataset as wds

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def plain(value):
    """A form that `==` compares exactly."""
    if isinstance(value, np.ndarray | torch.Tensor):
        array = np.asarray(value)
        return array.dtype.name, array.shape, array.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items() if key not in ("__url__", "__local_path__")}
    return [plain(item) for item in value] if isinstance(value, list) else value


def theirs(pattern, decode=True):
    dataset = wds.WebDataset(str(pattern), shardshuffle=False, empty_check=False)
    return plain(list(dataset.decode() if decode else dataset))


def ours(shards, **options):
    return plain(list(tc.samples(shards, **options)))


def rich(n):
    return {
        "__key__": f"v1.0/{'long' * 20 * n}é{n}",
        "x.npy": X + n,
        "f.npy": np.asfortranarray(X.astype(">i2")),
        "npy.gz": n < X,
        "npz": {"a": X, "b": np.int8([n])},
        "ten": [X, np.uint8([n])],
        "pth": {"w": torch.from_numpy(X), "step": n},
        "cls": n,
        "txt.gz": "猫",
        "json": {"a": [1, 2.5, None]},
        "bin": bytes(n),
    }


def write_numbered(pattern, count, **options):
    with tc.ShardWriter(pattern, **options) as writer:
        writer.write_rows({"x": np.arange(count * 2).reshape(count, 2), "cls": np.arange(count)})
    return writer.shards


def tar_of(members, format=tarfile.PAX_FORMAT):
    with tarfile.open("a.tar", "w", format=format) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return "a.tar"


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
def test_we_read_what_webdataset_writes(name):
    with wds.TarWriter(name) as writer:
        for n in range(4):
            writer.write(rich(n))
    assert ours(name) == theirs(name) == plain([rich(n) for n in range(4)])
    assert ours(name, decode=False) == theirs(name, decode=False)
    with pytest.warns(tc.LossWarning, match="skipped 4 of the members"):
        assert plain(tc.open(name)["v1.0/é0/npz/a"][:]) == plain(X)


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_webdataset_reads_what_we_write(ending):
    written = [rich(n) | {"big.npy": np.arange(40_000) % 7} for n in range(5)]
    for name in "ab":
        with tc.ShardWriter(f"{name}-%02d.{ending}", max_samples=3) as writer:
            for sample in written:
                writer.write(sample)
    assert writer.shards == {f"b-00.{ending}": 3, f"b-01.{ending}": 2}
    assert theirs("a-{00..01}." + ending) == plain(written)
    assert Path(f"a-00.{ending}").read_bytes() == Path(f"b-00.{ending}").read_bytes()


@pytest.mark.filterwarnings("ignore:.*it has no samples")
@settings(max_examples=60)
@given(
    st.lists(st.text("aB./_", min_size=1, max_size=8).filter(lambda name: name[-1] != "/"), max_size=6),
    st.sampled_from(["", "d" * 120 + "/"]),
    st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_members_are_grouped_as_webdataset_groups_them(names, folder, format):
    names = [name for name in names if not name.split("/")[-1].startswith("._")]
    path = tar_of([(folder + name, name.encode()) for name in names], format)
    try:
        expected = theirs(path, decode=False)
    except ValueError:
        with pytest.raises(tc.Error, match=r"duplicate|not adjacent"):
            ours(path)
        return
    pairs = itertools.combinations(expected, 2)
    if any(a["__key__"] == b["__key__"] and a.keys() & b.keys() == {"__key__"} for a, b in pairs):
        with pytest.raises(tc.Error, match="not adjacent"):
            ours(path)
    else:
        assert ours(path) == expected


@pytest.mark.parametrize("pattern", ["{08..10}", "{3..1}{a..c}", "{0..6..3}", "{a,b{1,2}}", "{a}{}"])
def test_patterns_expand_as_in_webdataset(pattern):
    names = [f"{name}.tar" for name in braceexpand(pattern)]
    for name in names:
        write_numbered(name, 1)
    for shards in (Path(f"{pattern}.tar"), names, "::".join(names)):
        assert [sample["__url__"] for sample in tc.samples(shards)] == names


def test_pipes_and_file_objects_stream():
    write_numbered("a.tar", 300)
    data, expected = Path("a.tar").read_bytes(), ours("a.tar")
    write_numbered("a.tar.zst", 300)
    for stored in (data, gzip.compress(data), bz2.compress(data), lzma.compress(data), Path("a.tar.zst").read_bytes()):
        assert ours(io.BytesIO(stored)) == expected
        with pytest.raises(tc.Error, match="truncated"):
            ours(io.BytesIO(stored[: len(stored) // 2]))
    os.mkfifo("fifo")
    first_arrived, waited = threading.Event(), []

    def feed():
        with open("fifo", "wb", buffering=0) as pipe:
            pipe.write(data[:4096])
            waited.append(first_arrived.wait(10))
            pipe.write(data[4096:])

    threading.Thread(target=feed).start()
    samples = tc.samples("fifo")
    first = next(samples)
    first_arrived.set()
    assert (plain([first, *samples]), waited) == (expected, [True])


def test_nothing_is_run():
    class Bomb:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    bomb, saved = pickle.dumps(Bomb()), io.BytesIO()
    torch.save({"w": torch.ones(1), "bomb": Bomb()}, saved)
    assert ours(tar_of([("a.pkl", bomb), ("a.pyd", bomb)])) == [{"__key__": "a", "pkl": bomb, "pyd": bomb}]
    assert next(tc.samples(tar_of([("a.pth", saved.getvalue())])))["pth"]["w"].tolist() == [1]
    with pytest.raises(tc.Error, match="command"):
        tc.samples("pipe:mkdir ran")
    assert not os.path.exists("ran")


def test_safetensors_and_pythons_own_json():
    members = [("a.safetensors", safetensors.numpy.save({"w": X})), ("a.json", json.dumps([math.nan]).encode())]
    (sample,) = tc.samples(tar_of(members))
    sample["safetensors"]["w"] += 1
    assert plain(sample["safetensors"]) == plain({"w": X + 1})
    assert math.isnan(sample["json"][0])


def test_decoders_give_any_object_and_their_arrays_are_stacked():
    path = tar_of([("a.u8.gz", gzip.compress(b"ab")), ("a.x.cls", b"1"), ("b.u8.gz", gzip.compress(b"cd"))])
    thing = object()
    assert next(tc.samples(path, decoders={"cls": len, "X.cls": lambda _: thing}))["x.cls"] is thing
    tar_of([("a.u8", b"ab"), ("b.u8", b"c"), ("c.u8", b"de")])
    decoders = {"u8": lambda data: np.frombuffer(data, np.uint8).reshape(2)}
    with pytest.raises(ValueError, match="reshape") as caught:
        ours(path, decoders=decoders)
    assert caught.value.__notes__ == ['in the member "b.u8" of a.tar']
    batches = tc.samples(path, 2, decoders=decoders, skip_damaged=True)
    with pytest.warns(tc.LossWarning, match=r'a\.tar: "b\.u8"'):
        assert plain(list(batches)) == plain([{"__key__": ["a", "c"], "u8": np.uint8([[97, 98], [100, 101]])}])
    assert batches.skipped == 1
    with pytest.raises(SystemExit):
        ours(path, decoders={"u8": sys.exit}, skip_damaged=True)


def test_dataset_has_a_length_and_any_order():
    write_numbered("a-%d.tar", 10, max_shard_size="9KiB", index="a.json")
    for shards in ("a-{0..2}.tar", "a.json"):
        dataset = pickle.loads(pickle.dumps(tc.Dataset(shards)))
        assert (len(dataset), dataset[-1]["cls"], dataset[np.int64(4)]["x.npy"].tolist()) == (10, 9, [8, 9])
        assert plain(list(dataset)) == ours(shards)
        assert dataset[[7, 0]]["cls"].tolist() == dataset[7::-7]["cls"].tolist() == [7, 0]
        with pytest.raises(IndexError):
            dataset[10]
    assert torch.equal(tc.Dataset("a.json", framework="torch")[:3]["cls"], torch.arange(3))


def test_a_failed_block_leaves_only_whole_shards():
    with pytest.raises(ValueError, match="first dot"), tc.ShardWriter("a-%d.tar", max_samples=2) as writer:
        for key in ("a", "b", "c", "take 2.0"):
            writer.write({"__key__": key, "__url__": "left out", "cls": np.int8(1)})
    assert os.listdir() == ["a-0.tar"]
    assert os.path.getsize("a-0.tar") == 3 * 1024


def test_the_command_cuts_arrays_into_samples(cli):
    x = np.asfortranarray(np.arange(30.0).reshape(5, 2, 3))
    np.savez_compressed("data.npz", x=x, y=np.arange(5), other=X)
    assert "2 rows" in cli("shard", "data.npz", "s-%d.tar", status=1).stderr
    assert "no name for shards" in cli("shard", "data.npz", "data.npz", status=2).stderr
    flags = ["--exclude", "other", "--rename", "^y$=cls", "--dtype", "float32", "--max-samples", "3"]
    shards = cli.json("shard", "data.npz", "s-%d.tar", "--index", "s.json", *flags)["shards"]
    assert shards == [{"name": "s-0.tar", "samples": 3}, {"name": "s-1.tar", "samples": 2}]
    expected = [{"__key__": f"{n:09}", "x.npy": x[n].astype("f4"), "cls": n} for n in range(5)]
    cli("convert", "s.json", "all.tar")
    assert theirs("s-{0..1}.tar") == theirs("all.tar") == plain(expected)


def test_real_padding_passes_and_other_zeros_are_damage():
    write_numbered("ours.tar", 40)
    data = Path("ours.tar").read_bytes()
    padded = {blocks: data + bytes(-len(data) % (512 * blocks)) for blocks in (1, 10, 20, 126, 128, 2048)}
    for whole in padded.values():
        Path("a.tar").write_bytes(data + padded[20] + whole)
        assert len(ours("a.tar")) == len(list(tc.Dataset("a.tar"))) == 120
    assert len(ours(io.BytesIO(2 * (gzip.compress(data) + bytes(200_000))))) == 80
    for damaged in (data[:4096] + bytes(4096) + data[8192:], data[:4096].ljust(len(data), b"\0")):
        with pytest.raises(tc.Error, match="zeros stand at byte 4096"):
            ours(io.BytesIO(damaged))


def test_zeros_that_look_like_the_end_of_a_joined_archive_are_noticed():
    with tc.ShardWriter("a.tar") as writer:
        writer.write({"__key__": "a", "cls": 1, "id": 2, "txt": "three"})
    data = Path("a.tar").read_bytes()
    Path("a.tar").write_bytes(data[:1024] + bytes(1024) + data[2048:])
    for read in (ours, tc.Dataset, tc.load):
        with pytest.raises(tc.Error, match="zeros stand at byte 1024, within a sample"):
            read("a.tar")
    # What follows the hole would pass for an archive of `tar -b 8`.
    data = Path(tar_of([(f"{n}.cls", b"1") for n in range(7)])).read_bytes()
    with pytest.raises(tc.Error, match="zeros stand"):
        ours(io.BytesIO(data[:1024] + bytes(1024) + data[2048:]))


def test_nothing_is_dropped_in_silence():
    Path("a.cls").write_text("1")
    os.link("a.cls", "b.cls")
    with tarfile.open("links.tar", "w") as archive:
        archive.add("a.cls")
        archive.add("b.cls")
    for read in (ours, tc.Dataset):
        with pytest.warns(tc.LossWarning, match=r"links\.tar: skipped 1 .* links"):
            assert len(read("links.tar")) == 1
    with pytest.warns(tc.LossWarning, match='no samples.*"0001"'):
        assert ours(tar_of([("0001", b"1")])) == []
    with pytest.warns(tc.LossWarning, match="never closed"):
        tc.ShardWriter("open.tar").write({"__key__": "a", "cls": 1})
    with pytest.raises(ValueError, match="leave the gz out"):
        tc.samples("links.tar", decoders={"cls.gz": len})


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
@pytest.mark.parametrize("linked", ["b.cls", "b.txt"])
def test_a_sample_with_a_linked_field_is_refused(kind, linked):
    with tarfile.open("a.tar", "w") as archive:
        for name in ("a.cls", "a.txt", "b.cls", "b.txt", "c.cls", "c.txt"):
            info = tarfile.TarInfo(name)
            if name == linked:
                info.type, info.linkname = kind, "a" + name[1:]
            else:
                info.size = 1
            archive.addfile(info, io.BytesIO(b"1"))
    with pytest.warns(tc.LossWarning, match="link"):
        for read in (ours, lambda path: tc.Dataset(path)[1], tc.load):
            with pytest.raises(tc.Error, match=rf'"{linked}" is a link.*--dereference'):
                read("a.tar")
        assert [sample["__key__"] for sample in tc.samples("a.tar", skip_damaged=True)] == ["a", "c"]
        assert tc.Dataset("a.tar")[[0, 2]]["__key__"] == ["a", "c"]


@pytest.mark.filterwarnings("error::tensorcask.LossWarning")
def test_what_macos_adds_is_no_sample(cli):
    fork = b"\0\5\26\7" + bytes(78)
    members = [("._d", fork), ("d/.DS_Store", b"Bud1")]
    for name in ("a.cls", "a.txt", "b.cls", "b.txt"):
        members += [(f"d/._{name}", fork), (f"d/{name}", b"7"), (f"__MACOSX/d/._{name}", fork)]
    path = tar_of(members)
    expected = [{"__key__": key, "cls": 7, "txt": "7"} for key in ("d/a", "d/b")]
    assert ours(path) == plain(list(tc.Dataset(path))) == expected
    cli("convert", path, "b.tar", "--strict")
    assert theirs("b.tar") == expected


def test_a_gz_field_is_held_to_expanded_bytes_in_the_tree_too():
    path = tar_of([("a.txt.gz", gzip.compress(bytes(1001))), ("b.txt.gz", gzip.compress(bytes(1000)))])
    limits = {"expanded_bytes": 1000}
    for read in (ours, tc.load):
        with pytest.raises(tc.Error, match="expanded_bytes"):
            read(path, limits=limits)
    assert len(tc.open(path, limits=limits)["b/txt.gz"]) == 1000


def test_a_dataset_never_reads_a_replaced_shard_by_the_old_offsets():
    def write(first):
        with tc.ShardWriter("a-%d.tar", max_samples=1, sync=False) as writer:
            writer.write_rows({"cls": np.arange(first, first + 70)})

    write(100)
    dataset, ordinary = tc.Dataset("a-{0..69}.tar"), tc.Dataset("a-{0..9}.tar")
    write(200)
    assert ordinary[:]["cls"].tolist() == list(range(100, 110))
    with pytest.raises(tc.Error, match="replaced"):
        dataset[0]
    dataset = tc.Dataset("a-0.tar")
    Path("a-0.tar").write_bytes(Path("a-1.tar").read_bytes())
    os.utime("a-0.tar", (0, 0))
    with pytest.raises(tc.Error, match="written to"):
        dataset[0]


def test_json_keeps_long_integers_and_takes_numpy_scalars():
    numbers = [2**64, -(2**63) - 1, 2**128 - 1, 10**18, 1e19, -1.2345678901234567e-300, "1" * 30, math.inf]
    for value in (numbers, numbers[:-1], 2**70):
        assert repr(ours(tar_of([("a.json", json.dumps(value).encode())]))[0]["json"]) == repr(value)
    with pytest.raises(tc.Error, match="128 bits"):
        ours(tar_of([("a.json", str(2**128).encode())]))
    with tc.ShardWriter("b.tar") as writer:
        writer.write({"__key__": "a", "json": {"a": [np.float64(0.1), np.uint8(3), np.True_], "b": []}})
        with pytest.raises(tc.Error, match="cannot hold"):
            writer.write({"__key__": "b", "x.npy": "text"})
    assert repr(theirs("b.tar")[0]["json"]) == repr({"a": [0.1, 3, True], "b": []})


def test_dataset_takes_masks_and_refuses_compressed_shards_at_once():
    write_numbered("a.tar.gz", 3)
    with pytest.raises(tc.Error, match="compressed"):
        tc.Dataset("a.tar.gz")
    write_numbered("a.tar", 3)
    assert tc.Dataset("a.tar")[[True, False, True]]["cls"].tolist() == [0, 2]
    with pytest.raises(IndexError, match="mask"):
        tc.Dataset("a.tar")[[True, False]]


FLAT = """
import io, resource, tensorcask as tc
shard, peaks = open("a.tar", "rb").read(), []
class Endless:
    rest = io.BytesIO()
    def read(self, size):
        if self.rest.tell() == len(self.rest.getbuffer()):
            self.rest = io.BytesIO(shard)
        return self.rest.read(size)
samples = tc.samples(Endless(), shuffle=100)
for count in (2_000, 20_000):
    assert sum(1 for _ in zip(range(count), samples)) == count
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(peaks[1] / peaks[0])
"""


def test_memory_stays_flat():
    write_numbered("a.tar", 100)
    # A fresh shell, since a process starts with the peak of its parent.
    done = subprocess.run(["sh", "-c", '"$0" -c "$1"; exit $?', sys.executable, FLAT], capture_output=True, check=True)
    assert float(done.stdout) < 1.02


def test_a_batch_rounds_no_integer():
    path = tar_of([("a.n", b"0.5"), ("b.n", b"3"), ("c.n", b"0.5"), ("d.n", str(2**53 + 1).encode())])
    first, second = tc.samples(path, 2, decoders={"n": json.loads})
    assert (first["n"].tolist(), second["n"]) == ([0.5, 3.0], [0.5, 2**53 + 1])


def test_a_copy_of_a_shard_does_not_lose_its_images(cli):
    path = tar_of([("a.cls", b"1"), ("a.jpg", b"image")])
    Path("a.json").write_text(json.dumps({"wids_version": 1, "shardlist": [{"url": path, "nsamples": 1}]}))
    for source in (path, "a.json"):
        assert '"a.jpg"' in cli("convert", source, "b.tar", status=1).stderr
    assert not os.path.exists("b.tar")
    for flags in (["--lossy"], ["--only", "*/cls"]):
        cli("convert", path, "b.tar", *flags)
        assert theirs("b.tar") == [{"__key__": "a", "cls": 1}]
