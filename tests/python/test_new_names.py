"""Appends of new names to .npz and .cask, which neither read nor write what the file has."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import tensorcask as tc
from arrays import assert_same
from cask_reader import Reader

pytestmark = pytest.mark.usefixtures("in_tmp_path")
both_formats = pytest.mark.parametrize("path", ["a.npz", "a.cask"])
X = np.linspace(0, 1, 4)


def add_names(path, numbers):
    added = {f"step {number}": np.full(16, number) for number in numbers}
    for name, array in added.items():
        tc.append(path, {name: array}, sync=False)
    return added


def with_room(path):
    """A file to which this process has just added a name in place."""
    arrays = {"large": np.arange(500_000)} | {f"n{number}": X + number for number in range(200)}
    tc.save(path, arrays)
    return arrays | add_names(path, range(6))


def assert_holds(path, arrays):
    loaded = tc.load(path)
    assert list(loaded) == list(arrays)
    assert all(np.array_equal(loaded[name], array) for name, array in arrays.items())
    if path.endswith(".cask"):
        assert list(Reader(Path(path).read_bytes()).root) == list(arrays)
        return
    with np.load(path) as file:
        assert (file.files, file.zip.testzip(), file.zip.comment) == (list(arrays), None, b"")
        assert all(np.array_equal(file[name], array) for name, array in arrays.items())


@pytest.mark.parametrize("compression", [None, "deflate"])
def test_new_names_are_added_to_the_bytes_of_an_npz(compression):
    arrays = {f"a.{number}": np.arange(number * 20_000) for number in range(3)}
    for name, array in arrays.items():
        tc.append("a.npz", {name: array}, compression if name == "a.0" else None)
    with open("a.npz", "rb") as file:
        assert file.read() == tc.dumps(arrays, "npz", compression)
    np.savez_compressed("b.npz", objects=np.array([None]), x=X)
    tc.append("b.npz", {"group": {"y": 1.5}})
    assert zipfile.ZipFile("b.npz").testzip() is None
    assert [it.tolist() for it in np.load("b.npz", allow_pickle=True).values()] == [[None], X.tolist(), 1.5]
    with pytest.raises(tc.Error, match="metadata"):
        tc.append("a.npz", {"z": X}, metadata={"by": "me"})


def test_new_names_are_added_to_a_large_index_like_to_any_other():
    tied, zeros = np.arange(3), np.zeros(50_000)
    whole = {f"n{number}": np.array([number]) for number in range(200)} | {"a": tied, "b": tied, "g/x": X}
    tc.save("a.cask", whole, "zstd", {"by": "me"}, attributes={"a": {"units": "K"}})
    more = [{"first": 1}, {"zeros": zeros, "group": {"y": X, "z": [1]}}, {"c": X, "d": X}, {"pair": (1, 2)}, {"e": X}]
    for entries in more:
        tc.append("a.cask", entries)
        whole |= entries
    tc.append("a.cask", {"g": {"x": X}})
    tc.append("a.cask", {"n7": np.array([8])})
    whole |= {"g/x": np.tile(X, 2), "n7": np.array([7, 8])}
    file = tc.open("a.cask")
    assert (file.metadata, file["a"].attrs, repr(file.load())) == ({"by": "me"}, {"units": "K"}, repr(whole))
    assert os.path.getsize("a.cask") < zeros.nbytes / 4
    # A tie counts the tensors before it.
    tc.append("a.cask", {}, metadata={"one": tied + 5, "two": (other := tied + 9), "again": other})
    tc.append("a.cask", {"last": X})
    assert tc.open("a.cask").metadata["again"].tolist() == [9, 10, 11]
    assert list(Reader(Path("a.cask").read_bytes()).root) == [*whole, "last"]


@both_formats
@pytest.mark.parametrize("seed", range(4))
def test_any_additions_give_the_same_bytes_in_one_process_as_in_many(path, seed):
    rng, arrays = np.random.default_rng(seed), {}
    for turn in range(120):
        count = rng.choice([1, 1, 1, 1, 2, 12]) if seed % 2 else 1
        names = [f"{turn}.{number}" + "ä" * rng.choice([0, 0, 5, 40, 300]) for number in range(count)]
        sizes = rng.choice([0, 1, 30, 30, 900, 300_000], count, p=[0.1, 0.2, 0.3, 0.2, 0.19, 0.01])
        more = {name: rng.integers(0, 99, size, np.uint8) for name, size in zip(names, sizes, strict=True)}
        compression = "deflate" if seed > 1 and turn % 7 == 3 else None
        for target in (path, f"other {path}"):
            tc.append(target, more, compression, sync=False)
        # What a process has learned about a file holds only while that keeps its time.
        os.utime(f"other {path}", (turn, turn))
        arrays |= more
    assert_holds(path, arrays)
    assert Path(path).read_bytes() == Path(f"other {path}").read_bytes()


def merge(tree, more):
    for key, value in more.items():
        if isinstance(value, dict):
            merge(tree.setdefault(key, {}), value)
        else:
            tree[key] = np.concatenate([tree[key], value]) if key in tree else value


@pytest.mark.parametrize("seed", range(4))
def test_any_additions_to_the_groups_of_a_cask(seed):
    rng, tied = np.random.default_rng(seed), np.arange(3)
    tree = {f"n{number}": np.array([number]) for number in range(120)} | {"g": {"h": {}}, "e": {}}
    # New tensors must not come before one that a tie refers to.
    tree |= {"a": tied, "b": tied} if seed == 3 else {}
    tc.save("a.cask", tree, metadata={"by": "me"})
    for turn in range(250):
        more = {}
        for _ in range(rng.choice([1, 1, 2, 30])):
            group = more
            for key in [[], ["g"], ["g", "h"], ["e"], [-5], [f"k{rng.integers(20)}"]][rng.integers(6)]:
                group = group.setdefault(key, {})
            number = int(rng.integers(10 ** rng.choice([1, 9, 9, 9])))
            group[[number, f"x{number}", f"p/{number}"][rng.integers(3)]] = np.full(rng.integers(3), turn)
        tc.append("a.cask", more, metadata={"by": "me"} if turn % 3 else None, sync=False)
        merge(tree, more)
    file = tc.open("a.cask")
    assert (repr(file.load()), file.metadata) == (repr(tree), {"by": "me"})
    assert list(Reader(Path("a.cask").read_bytes()).root) == list(tree)


def test_what_is_more_than_a_new_name_in_a_group_is_not_taken_for_one():
    arrays = with_room("a.cask")
    for more in [{"g": {"a": X}}, {"g": {"b": X}}, {"g/b": X}, {"p/a": X}, {"p": {"a": X}}, {"r": {"a": X}}]:
        tc.append("a.cask", more)
    tc.append("a.cask", {"r": {"b": X}}, replace="r")
    tc.append("a.cask", {"n": X}, metadata={"by": "you"})
    twice = np.tile(X, 2)
    assert repr(tc.load("a.cask")) == repr(arrays | {"g": {"a": X, "b": twice}, "p/a": twice, "r": {"b": X}, "n": X})
    assert tc.open("a.cask").metadata == {"by": "you"}


def test_a_large_index_records_that_new_tensors_are_torchs():
    with_room("a.cask")
    for name in ("first", "second"):
        tc.append("a.cask", {name: torch.ones(2)})
        tc.convert("a.cask", "a.safetensors", only=name)
        assert tc.open("a.safetensors").metadata == {"format": "pt"}


def bytes_moved(counters):
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return sum(int(counts[counter]) for counter in counters)


@both_formats
def test_ten_times_the_names_do_not_move_a_hundred_times_the_bytes(path):
    # The spare index of a .cask file is read, to find what must change.
    counters = ["wchar"] if path.endswith(".cask") else ["rchar", "wchar"]
    start = bytes_moved(counters)
    arrays = add_names(path, range(300))
    few = bytes_moved(counters) - start
    arrays |= add_names(path, range(300, 3000))
    assert bytes_moved(counters) - start < 20 * few
    assert os.path.getsize(path) < 2.5 * len(tc.dumps(arrays, path[2:]))
    assert_holds(path, arrays)


@pytest.mark.parametrize(
    "entry",
    [
        lambda n: {n: X + n},
        lambda n: {f"g/{n}": X + n},
        lambda n: {"g": {"h": {n: X + n}}},
        lambda n: {f"t{n}": torch.ones(2)},
    ],
)
def test_no_kind_of_new_name_has_the_index_of_a_cask_written_whole(entry):
    tree = {}
    for number in range(3000):
        merge(tree, entry(number))
    tc.save("a.cask", tree)
    for number in range(3000, 3010):
        start = bytes_moved(["wchar"])
        tc.append("a.cask", entry(number), sync=False)
    assert bytes_moved(["wchar"]) - start < 4096
    assert len(tc.open("a.cask")) == 3010


def test_one_addition_to_an_npz_leaves_little_room():
    np.savez("a.npz", large=np.arange(1_000_000))
    size = os.path.getsize("a.npz")
    tc.append("a.npz", {"small": np.arange(1000)})
    assert os.path.getsize("a.npz") < size + 20_000


@pytest.mark.parametrize("compression", [None, "deflate"])
def test_arrays_of_several_chunks_go_into_the_room(compression):
    arrays = {"large": np.zeros(20_000_000, np.uint8)}
    tc.save("a.npz", arrays)
    noise = np.random.default_rng(0).integers(0, 9, 700_000, np.uint8)
    in_place = 0
    for number in range(5):
        with open("a.npz", "rb") as before:
            tc.append("a.npz", {f"n{number}": noise + number}, compression, sync=False)
            in_place += os.path.samestat(os.fstat(before.fileno()), os.stat("a.npz"))
        arrays[f"n{number}"] = noise + number
    assert in_place >= 2
    assert_holds("a.npz", arrays)
    assert Path("a.npz").read_bytes().count(b".sozip.idx") == (5 if compression else 0)


@both_formats
@pytest.mark.parametrize("mmap", [False, True])
def test_open_readers_keep_what_they_had(path, mmap):
    arrays = with_room(path)
    file = tc.open(path, mmap=mmap)
    add_names(path, range(6, 9))
    tc.append(path, {f"more {number}": X for number in range(10)})
    assert list(file) == list(arrays)
    assert_same(file["large"][7:9], np.array([7, 8]))
    assert_same(file["step 5"][...], arrays["step 5"])


def test_a_reader_notices_that_a_like_npz_with_room_is_copied_over_its_own():
    for path, value in ("a.npz", 1), ("b.npz", 2):
        tc.save(path, {"first": np.arange(1000), "middle": np.full(50_000, value), "last": np.arange(1000)})
        add_names(path, range(3))
    os.utime("a.npz", (0, 0))
    middle = tc.open("a.npz")["middle"]
    shutil.copyfile("b.npz", "a.npz")
    with pytest.raises(tc.Error, match="written to since it was opened"):
        middle[5]


@pytest.mark.parametrize("name", ["x", "y"])
def test_an_append_does_not_drop_the_comment_of_an_archive(name):
    np.savez("a.npz", x=X)
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.comment = b"licence: CC-BY"
    with pytest.raises(tc.Error, match="lose the comment"):
        tc.append("a.npz", {name: X})


def test_names_are_added_past_the_count_that_needs_zip64():
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("large.npy", tc.dumps(np.zeros(100_000_000, np.uint8), "npy"))
        small = tc.dumps(X, "npy")
        for number in range(65_530):
            archive.writestr(f"{number:x}.npy", small)
    added = add_names("a.npz", range(8))
    with np.load("a.npz") as file:
        assert (len(file), file.files[-8:]) == (65_539, list(added))
        assert all(np.array_equal(file[name], array) for name, array in added.items())


@both_formats
def test_a_name_that_was_just_added_gets_rows(path):
    arrays = with_room(path)
    tc.append(path, {"step 5": np.array([7])})
    assert_holds(path, arrays | {"step 5": np.append(arrays["step 5"], 7)})


@both_formats
def test_the_limits_hold_for_a_file_that_was_just_added_to(path):
    arrays = with_room(path)
    for limit in ("index_bytes", "nodes"):
        with pytest.raises(tc.Error, match=limit):
            tc.append(path, {"more": X}, limits={limit: 100})
        arrays |= add_names(path, [len(arrays)])
    assert_holds(path, arrays)


def test_members_that_zipfile_adds_after_the_room_stay():
    arrays = with_room("a.npz")
    with zipfile.ZipFile("a.npz", "a") as archive, archive.open("theirs.npy", "w") as member:
        np.save(member, X)
    assert_holds("a.npz", arrays | {"theirs": X} | add_names("a.npz", range(6, 12)))


def test_the_data_of_a_damaged_entry_is_not_taken_for_room():
    with_room("a.npz")
    tc.append("a.npz", {"last": np.full(20, 77, np.uint8)})
    sound = Path("a.npz").read_bytes()
    entry = sound.rindex(b"last.npy") - 46
    # The stored size, and the offset.
    for field in (20, 42):
        Path("a.npz").write_bytes(sound[: entry + field] + bytes(4) + sound[entry + field + 4 :])
        tc.append("a.npz", {"more": X})
        assert bytes([77] * 20) in Path("a.npz").read_bytes()


def test_an_index_that_another_writer_has_begun_is_written_over():
    arrays = with_room("a.cask")
    stat, old = os.stat("a.cask"), Path("a.cask").read_bytes()
    # As if it was killed before its last step, within one tick of the clock.
    Path("b.cask").write_bytes(old)
    tc.append("b.cask", {"n0": 1}, replace="n0")
    Path("a.cask").write_bytes(old[:56] + Path("b.cask").read_bytes()[56:])
    os.utime("a.cask", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert os.path.getsize("a.cask") == stat.st_size
    assert_holds("a.cask", arrays | add_names("a.cask", [6]))


ADD_AT_ONCE = """
import sys, numpy as np, tensorcask as tc
for number in range(100):
    names = [f"{letter} {number}" for letter in sys.argv[2]]
    tc.append(sys.argv[1], {name: np.full(16, number) for name in names}, sync=False)
"""


@both_formats
@pytest.mark.parametrize("mmap", [False, True])
def test_two_writers_and_a_reader_at_once(path, mmap):
    count, early = len(with_room(path)), tc.open(path)["large"]
    writers = [subprocess.Popen([sys.executable, "-c", ADD_AT_ONCE, path, letters]) for letters in ("a", "bcdefghijk")]
    found = count
    while any(writer.poll() is None for writer in writers):
        names = list(file := tc.open(path, mmap=mmap))
        assert len(names) >= found and early[7] == 7
        assert file[names[-1]][0] == int(names[-1].split()[1])
        found = len(names)
    assert ([writer.returncode for writer in writers], len(tc.load(path))) == ([0, 0], count + 1100)
