"""Grids of chunks in .cask, and indexing with arrays in any format. NumPy is the oracle."""

import io
import json

import ml_dtypes
import numpy as np
import pytest
from xxhash import xxh3_64_intdigest as checksum

import tensorcask as tc
from cask_reader import Reader
from claims.cask_files import blob, cask, varint
from claims.common import u64

DTYPES = ["uint8", "int16", "float32", "complex128", "<U3", "bool", [("a", "<i2"), ("b", "<f4", (2,))]]


def assert_same(ours, expected):
    assert type(ours) is type(expected)
    assert (ours.dtype, ours.shape, ours.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def random_array(rng, shape):
    return rng.integers(0, 100, shape).astype(DTYPES[rng.integers(len(DTYPES))])


def random_chunks(rng, shape):
    return tuple(int(rng.integers(1, length + 3)) for length in shape)


def random_slice(rng, length):
    ends = [None if rng.random() < 0.6 else int(rng.integers(-length - 1, length + 2)) for _ in range(2)]
    return slice(*ends, rng.choice([None, None, 2, -1, -3]))


def random_index(rng, shape):
    """Anything that NumPy takes, and now and then something that it refuses."""
    index, axis, common = [], 0, tuple(rng.integers(0, 4, rng.integers(1, 3)))
    while axis < len(shape) and rng.random() < 0.9:
        kind, length = rng.integers(12), shape[axis]
        if kind < 4:
            own = [n if rng.random() < 0.6 else 1 for n in common][rng.integers(len(common)) :]
            array = rng.integers(-length, length + (rng.random() < 0.05), own)
            index.append(array.tolist() if kind == 0 and array.size else array.astype(rng.choice(["i1", ">i4", "i8"])))
        elif kind == 4:
            taken = int(rng.integers(1, len(shape) - axis + 1))
            index.append(rng.random(shape[axis : axis + taken]) < 0.3)
            axis += taken - 1
        elif kind == 5:
            index.append(int(rng.integers(-length, length)))
        elif kind == 6:
            index.append([None, None, True, np.False_][rng.integers(4)])
            continue
        elif kind == 7 and not any(item is ... for item in index):
            index.append(...)
            axis += int(rng.integers(0, 2))
            continue
        else:
            index.append(random_slice(rng, length))
        axis += 1
    return tuple(index)


def stored(rng, array):
    """The array in one of the kinds of storage."""
    kind = rng.integers(6)
    if kind == 0:
        return tc.open(io.BytesIO(tc.dumps(array, compression="auto")))["array"]
    if kind < 3:
        file = io.BytesIO()
        (np.savez if kind == 1 else np.savez_compressed)(file, x=np.asarray(array, order=rng.choice(["C", "F"])))
        return tc.open(io.BytesIO(file.getvalue()))["x"]
    file = tc.dumps(array, compression=rng.choice(["none", "auto", "lz4"]), chunks=random_chunks(rng, array.shape))
    return tc.open(io.BytesIO(file))["array"]


@pytest.mark.parametrize("seed", range(4))
def test_any_index_selects_what_numpy_does(seed):
    rng, refused = np.random.default_rng(seed), 0
    for _ in range(40):
        array = random_array(rng, rng.integers(1, 7, rng.integers(1, 5)))
        lazy = stored(rng, array)
        for _ in range(25):
            index = random_index(rng, array.shape)
            try:
                expected = array[index]
            except IndexError:
                refused += 1
                with pytest.raises(IndexError):
                    lazy[index]
            else:
                assert_same(lazy[index], expected)
    assert 0 < refused < 400


def test_oindex_selects_what_zarr_does():
    import zarr

    rng = np.random.default_rng(0)
    for _ in range(15):
        array = rng.random(rng.integers(1, 7, rng.integers(1, 5)))
        lazy, theirs = stored(rng, array), zarr.array(array)
        for _ in range(10):
            kinds = [[rng.integers(-n, n, 3), rng.random(n) < 0.5, n - 1, slice(1, None, 2)] for n in array.shape]
            index = tuple(kind[rng.integers(4)] for kind in kinds)
            np.testing.assert_array_equal(lazy.oindex[index], theirs.oindex[index], strict=True)


@pytest.mark.parametrize("order", "CF")
def test_long_lists_select_from_a_file_on_all_threads(tmp_path, order):
    rng = np.random.default_rng(0)
    array = np.asarray(rng.random((3000, 300), np.float32), order=order)
    np.save(tmp_path / "x.npy", array)
    lazy = tc.open(tmp_path / "x.npy", threads=2)["x"]
    rows, columns = rng.integers(0, 3000, 2000), rng.integers(0, 300, 2000)
    for index in [rows, rows[:3], np.s_[:, columns[:400]], np.s_[::-7, columns[:2]], (rows, columns), array > 0.99]:
        assert_same(lazy[index], array[index])
    assert_same(lazy.oindex[rows, columns[:200]], array[np.ix_(rows, columns[:200])])
    assert_same(lazy.astype("float64").read(np.s_[:, [3, 1]], out=np.empty((3000, 2))), array[:, [3, 1]].astype(float))


def test_float4_is_selected_element_by_element():
    array = (np.arange(30).reshape(5, 6) % 4).astype(ml_dtypes.float4_e2m1fn)
    lazy = tc.open(io.BytesIO(tc.dumps(array)))["array"]
    for index in [np.s_[:, [3, 1, 1]], np.s_[[4], 1:4], np.s_[[0, 1, 2], [5, 0, 1]]]:
        assert_same(lazy[index], array[index])


@pytest.mark.parametrize(
    ("index", "text"),
    [
        (np.s_[0, [4]], "index 4 is out of bounds for axis 1 of size 4"),
        (np.s_[:, np.array([2**64 - 1], np.uint64)], "out of bounds for axis 1"),
        (np.s_[[0, 1], [0, 1, 2]], "cannot be broadcast"),
        (np.s_[:, [True, False]], r"a mask of shape \(2,\) does not fit"),
        (np.s_[:, [0.5]], "must hold integers or bools"),
        (np.s_[[0], 0, 0], "3 indices are too many"),
    ],
)
def test_a_bad_index_is_named(index, text):
    with pytest.raises(IndexError, match=text):
        tc.open(io.BytesIO(tc.dumps(np.zeros((3, 4)))))["array"][index]


def test_rechunking_gives_the_bytes_of_a_first_save(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(60):
        array = random_array(rng, rng.integers(1, 12, rng.integers(1, 4)))
        chunks, compression = random_chunks(rng, array.shape), rng.choice(["none", "auto"])
        file = tc.dumps({"x": stored(rng, array)}, compression=compression, chunks=chunks, threads=2)
        assert file == tc.dumps({"x": array}, compression=compression, chunks=chunks, threads=1)
        reader = Reader(file)
        assert (reader.root["x"].data, reader.chunk_shapes) == (array.tobytes(), [chunks])


class Counting(io.BytesIO):
    bytes_read = 0

    def readinto(self, buffer):
        self.bytes_read += len(buffer)
        return super().readinto(buffer)

    def read(self, size=-1):
        data = super().read(size)
        self.bytes_read += len(data)
        return data


def test_a_plane_reads_only_its_chunks():
    volume = np.random.default_rng(0).random((128, 128, 128), np.float32)
    file = Counting(tc.dumps(volume, compression="auto", chunks=(32, 32, 32)))
    lazy = tc.open(file)["array"]
    for index in (np.s_[40], np.s_[:, 40], np.s_[:, :, 40], np.s_[:, :, [33, 60, 33]]):
        file.bytes_read = 0
        assert_same(lazy[index], volume[index])
        assert 0 < file.bytes_read < len(file.getvalue()) / 4 * 1.02


def test_many_chunks_keep_the_index_small():
    array = np.arange(30_000, dtype=np.int32).reshape(100, 300)
    file = Counting(tc.dumps(array, chunks=(1, 1)))
    assert int.from_bytes(file.getvalue()[-24:-16], "little") < 400
    lazy = tc.open(file)["array"]
    file.bytes_read = 0
    assert lazy[77, 123] == array[77, 123]
    assert file.bytes_read == 1024 * 12 + 4


def test_every_flipped_bit_is_noticed():
    array = np.arange(35, dtype=np.int16).reshape(7, 5)
    for compression in ("none", "lz4"):
        file = tc.dumps(array, compression=compression, chunks=(3, 3))
        for at in range(56, len(file)):
            with pytest.raises(tc.Error):
                tc.load(io.BytesIO(file[:at] + bytes([file[at] ^ 16]) + file[at + 1 :]))


def test_a_damaged_chunk_is_named_and_spares_the_others():
    file = bytearray(tc.dumps(np.arange(16, dtype=np.uint8).reshape(4, 4), chunks=(2, 2)))
    file[56 + 4] ^= 1
    lazy = tc.open(io.BytesIO(file))["array"]
    assert lazy[:, 1].tolist() == [1, 5, 9, 13]
    with pytest.raises(tc.Error, match=r"its chunk \[0:2, 2:4\]: the checksum"):
        lazy[0]


def chunks_of(path):
    return {name: tensor.chunks for name, tensor in tc.open(path).items()}


TREE = {"layer": {"weight": np.ones((6, 4)), "bias": np.ones(4)}, "mask": np.ones((2, 2), bool)}


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ((3, 2), [(3, 2), None, (3, 2)]),
        ([np.int64(9)], [None, (9,), None]),
        ({"layer/bias": (2,), "mask": (1, 1)}, [None, (2,), (1, 1)]),
        ({"mask": None, "layer": (3,), "*": (5, 5)}, [(5, 5), (3,), None]),
        ("none", [None, None, None]),
    ],
)
def test_chunks_go_by_rank_or_by_name(tmp_path, chunks, expected):
    tc.save(tmp_path / "saved.cask", TREE, chunks=chunks)
    tc.convert(io.BytesIO(tc.dumps(TREE)), tmp_path / "converted.cask", chunks=chunks)
    with tc.Writer(tmp_path / "written.cask", chunks=chunks) as writer:
        writer.add("layer", TREE["layer"])
        writer.append("mask", TREE["mask"][:1])
        writer.append("mask", TREE["mask"][1:])
    for path in tmp_path.iterdir():
        assert path.read_bytes() == tc.dumps(TREE, chunks=chunks)
        assert list(chunks_of(path).values()) == expected


@pytest.mark.parametrize(
    ("name", "chunks", "text"),
    [
        ("x.cask", (2, 2, 2), r'chunks 2,2,2 fit no tensor: .* "layer/weight" has the shape \(6, 4\)'),
        ("x.cask", {"weight": (2, 2)}, 'none has that name; there is "layer/weight"'),
        ("x.cask", {"mask": (2,)}, r'a length for each axis, and "mask" has the shape \(2, 2\)'),
        ("x.cask", (0, 2), "at least 1 for each axis"),
        ("x.cask", (-1, 2), "at least 1 for each axis"),
        ("x.cask", (), "at least 1 for each axis"),
        ("x.cask", 64, "a tuple of integers"),
        ("x.cask", "auto", "a tuple of integers"),
        ("x.npz", (2, 2), "npz has no chunks"),
    ],
)
def test_chunks_that_fit_nothing_are_refused(tmp_path, name, chunks, text):
    with pytest.raises(tc.Error, match=text):
        tc.save(tmp_path / name, TREE, chunks=chunks)
    assert list(tmp_path.iterdir()) == []


def test_a_chunk_has_at_most_a_gibibyte():
    with pytest.raises(tc.Error, match="give smaller chunks"):
        tc.dumps(np.broadcast_to(np.uint8(0), (2**16, 2**15)), chunks=(2**16, 2**15))


def test_tied_tensors_share_their_chunks(tmp_path):
    tied = dict.fromkeys("ab", np.ones((4, 4)))
    tc.save(tmp_path / "x.cask", tied, chunks={"b": (2, 2)})
    assert chunks_of(tmp_path / "x.cask") == {"a": (2, 2), "b": (2, 2)}
    tc.convert(tmp_path / "x.cask", tmp_path / "y.cask", slice="1:")
    assert np.shares_memory(*tc.load(tmp_path / "y.cask").values())
    with pytest.raises(ValueError, match="are one tensor"):
        tc.dumps(tied, chunks={"a": (1, 1), "b": (2, 2)})


def test_a_conversion_keeps_the_grid_unless_told_otherwise(cli, tmp_path):
    volume = np.arange(240.0).reshape(4, 6, 10)
    tc.save(tmp_path / "in.cask", {"v": volume, "w": volume[0]}, chunks=(2, 3, 5))
    for flags, chunks, expected in [
        ([], {"v": (2, 3, 5), "w": None}, volume),
        (["--dtype", "float32", "--slice", "1:,::-2"], {"v": (2, 3, 5), "w": None}, volume[1:, ::-2].astype("f4")),
        (["--slice", "2"], {"v": (3, 5), "w": None}, volume[2]),
        (["--chunks", "none"], {"v": None, "w": None}, volume),
        (["--chunks", "4,4", "--chunks", "v=4,1,1"], {"v": (4, 1, 1), "w": (4, 4)}, volume),
    ]:
        cli("convert", "in.cask", "out.cask", *flags)
        assert chunks_of(tmp_path / "out.cask") == chunks
        assert_same(tc.load(tmp_path / "out.cask")["v"], expected)
    rows = json.loads(cli("ls", "in.cask", "--json").stdout)["tensors"]
    assert [row.get("chunks") for row in rows] == [[2, 3, 5], None]
    assert "chunks [2, 3, 5]" in cli("ls", "in.cask").stdout
    cli("convert", "in.cask", "flat.npz")
    assert_same(np.load(tmp_path / "flat.npz")["v"], volume)
    cli("diff", "in.cask", "flat.npz")
    cli("verify", "in.cask")


def test_a_cast_of_chunks_is_checked_on_what_is_selected(tmp_path):
    tc.save(tmp_path / "in.cask", np.array([[1.0, 1e9], [2.0, 3.0]]), chunks=(2, 2))
    tc.convert(tmp_path / "in.cask", tmp_path / "out.cask", "float16", slice=":,0")
    assert tc.load(tmp_path / "out.cask").tolist() == [1, 2]
    with pytest.raises(tc.Error, match="would become inf"):
        tc.convert(tmp_path / "in.cask", tmp_path / "out.cask", "float16")


def test_rows_are_appended_in_place_in_the_same_chunks(tmp_path):
    path, array = tmp_path / "log.cask", np.arange(20 * 7).reshape(20, 7)
    tc.append(path, {"x": array[:0], "plain": array[:2]}, chunks={"x": (4, 3)})
    for start, stop in [(0, 5), (5, 6), (6, 20)]:
        before = path.read_bytes()
        tc.append(path, {"x": array[start:stop]}, "auto" if start else None, chunks=(4, 3) if start else None)
        assert path.stat().st_size > len(before)
    lazy = tc.open(path)["x"]
    assert chunks_of(path) == {"x": (4, 3), "plain": None}
    assert_same(lazy[::-3, [6, 0]], array[::-3, [6, 0]])
    assert Reader(path.read_bytes()).root["x"].data == array.tobytes()
    assert tc.dumps({"x": lazy}) == tc.dumps({"x": array}, chunks=(4, 3))
    for name, text in [("x", r"has chunks of \(4, 3\)"), ("plain", "has no chunks")]:
        with pytest.raises(ValueError, match=text):
            tc.append(path, {name: array}, chunks=(5, 5))


def test_a_fill_value_is_shown_and_carried_along(tmp_path):
    run = b"\0" + varint(56) + varint(2) + b"\0" + u64(checksum(b"\1\0"))
    tensor = blob(b"int16") + b"\1\1" + b"\1" + run + varint(11) + blob(b"\xfe\xff")
    lazy = tc.open(io.BytesIO(cask(b"\x0a" + blob(tensor), b"\1\0")))["array"]
    assert_same(lazy.fill_value, np.int16(-2))
    assert_same(lazy.astype("float32").fill_value, np.float32(-2))
    with tc.Writer(tmp_path / "x.cask", chunks=(4,)) as writer:
        writer.append("x", lazy)
    tc.append(tmp_path / "x.cask", {"x": np.ones(3, np.int16)})
    assert Reader((tmp_path / "x.cask").read_bytes()).root["x"].fill_value == b"\xfe\xff"


def test_dask_chunks_are_made_of_stored_ones(tmp_path):
    volume = np.arange(20 * 30 * 40, dtype=np.int32).reshape(20, 30, 40)
    tc.save(tmp_path / "v.cask", volume, chunks=(8, 10, 16))
    lazy = tc.open(tmp_path / "v.cask")["v"]
    assert lazy.to_dask("1B").chunks == ((8, 8, 4), (10, 10, 10), (16, 16, 8))
    assert lazy.to_dask("26kB").chunks == ((8, 8, 4), (20, 10), (40,))
    assert_same(lazy.to_dask("26kB").compute(), volume)
