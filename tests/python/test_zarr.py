"""Zarr stores of zarr-python, TensorStore and xarray are read, and those three read ours."""

import json
import os
import shutil
import warnings
import zipfile
from pathlib import Path

import ml_dtypes
import numcodecs
import numpy as np
import pytest
import scipy.sparse
import tensorstore
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec, ZstdCodec
from zarr.codecs import numcodecs as v3_numcodecs

import tensorcask as tc
from arrays import assert_same
from test_xarray import weather

pytestmark = [
    pytest.mark.usefixtures("in_tmp_path"),
    pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::zarr.errors.ZarrFutureWarning"),
]
VERSIONS = {2: "zarr2", 3: "zarr"}
every_version = pytest.mark.parametrize("version", VERSIONS)
CUBE = (np.random.default_rng(0).integers(0, 50, (13, 10, 7)) + np.arange(7) * 1000).astype("i4")
NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
OTHERS = ["U5", "S5", "V4", "M8[ms]", "m8[15m]", [("id", "u2"), ("at", "f8"), ("tag", "S3")]]


def tensorstore_at(path, version=3, **metadata):
    spec = {"driver": {2: "zarr", 3: "zarr3"}[version], "kvstore": {"driver": "file", "path": os.path.abspath(path)}}
    return tensorstore.open(spec | ({"metadata": metadata} if metadata else {}), create=bool(metadata)).result()


def sample(dtype):
    if np.dtype(dtype).kind == "V":
        size = np.dtype(dtype).itemsize
        return (np.arange(35 * size) % 63 + 1).astype("u1").view(dtype).reshape(7, 5)
    return (np.arange(35).reshape(7, 5) % 11).astype(dtype)


def edit(path, **entries):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | entries))


def files_in(folder):
    return {
        str(path): (path.stat().st_ino, path.stat().st_ctime_ns) for path in Path(folder).rglob("*") if path.is_file()
    }


# Reading

with warnings.catch_warnings(action="ignore"):
    NOT_IN_THE_SPECIFICATION = dict(filters=[v3_numcodecs.Delta(dtype="<i4")], compressors=[v3_numcodecs.LZ4()])
ENCODINGS = {
    "v2 plain, F order": dict(zarr_format=2, compressors=None, order="F"),
    "v2 nested keys": dict(zarr_format=2, chunk_key_encoding={"name": "v2", "separator": "/"}),
    **{
        f"v2 {codec.codec_id}": dict(zarr_format=2, compressors=codec)
        for codec in (numcodecs.Blosc(shuffle=2), numcodecs.Zlib(), numcodecs.GZip(), numcodecs.LZ4(), numcodecs.BZ2())
    },
    "v2 lzma": dict(zarr_format=2, compressors=numcodecs.LZMA()),
    "v2 delta, F order": dict(zarr_format=2, filters=[numcodecs.Delta("<i4"), numcodecs.Shuffle(4)], order="F"),
    "v2 narrower delta": dict(zarr_format=2, filters=[numcodecs.Delta("<i4", "<i2")]),
    "v2 astype": dict(zarr_format=2, filters=[numcodecs.AsType(">u2", "<i4")]),
    "default": {},
    "old keys": dict(chunk_key_encoding={"name": "v2", "separator": "."}),
    "dotted keys": dict(chunk_key_encoding={"name": "default", "separator": "."}),
    "big-endian": dict(serializer=BytesCodec(endian="big"), compressors=[GzipCodec(), Crc32cCodec()]),
    "transposed": dict(filters=[TransposeCodec(order=(2, 0, 1))], compressors=BloscCodec(cname="lz4")),
    "checked zstd": dict(compressors=ZstdCodec(checksum=True)),
    "numcodecs": NOT_IN_THE_SPECIFICATION,
    "shards": dict(shards=(8, 6, 6)),
    "index first": dict(shards={"shape": (8, 9, 3), "index_location": "start"}, compressors=None),
}


@pytest.mark.parametrize("options", ENCODINGS.values(), ids=ENCODINGS)
def test_every_encoding_is_read_and_appended_to(options):
    stored = zarr.create_array("x.zarr", shape=CUBE.shape, chunks=(4, 3, 3), dtype="i4", fill_value=7, **options)
    stored[:4], stored[9:, 3:] = CUBE[:4], CUBE[9:, 3:]
    expected, lazy = stored[...], tc.open("x.zarr")["x"]
    assert (lazy.chunks, lazy.fill_value) == ((4, 3, 3), 7)
    assert_same(lazy[...], expected)
    assert_same(lazy[11:2:-2, [9, 0, 4], 1:], expected[11:2:-2, [9, 0, 4], 1:])
    for rows in CUBE[:2], CUBE:
        tc.append("x.zarr", rows)
        expected = np.concatenate([expected, rows])
        assert_same(zarr.open("x.zarr")[...], expected)


@every_version
@pytest.mark.parametrize("dtype", NUMBERS + OTHERS, ids=str)
def test_every_dtype_in_both_directions(version, dtype):
    values = sample(dtype)
    fill = values[1, 2]
    stored = zarr.create_array(
        "in.zarr", shape=(9, 5), chunks=(4, 4), dtype=dtype, fill_value=fill, zarr_format=version
    )
    stored[:7] = values
    assert_same(tc.load("in.zarr"), stored[...])
    assert tc.open("in.zarr")["in"].fill_value == fill
    tc.convert("in.zarr", "out.zarr", format=VERSIONS[version], compression="auto")
    assert_same(zarr.open("out.zarr")[...], stored[...])
    assert zarr.open("out.zarr").fill_value == fill
    if dtype in NUMBERS:
        assert_same(tensorstore_at("out.zarr", version).read().result(), stored[...])


@pytest.mark.parametrize(
    ("dtype", "spelled", "bits"),
    [
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("int64", -(2**63) + 1, 2**63 + 1),
        ("float32", "0x7fc00001", 0x7FC00001),
        ("float32", float("-inf"), 0xFF800000),
        ("float16", "Infinity", 0x7C00),
        ("complex64", [1, "-Infinity"], 0xFF8000003F800000),
    ],
)
def test_fill_values_keep_their_bits(dtype, spelled, bits):
    zarr.create_array("x.zarr", shape=(1,), dtype=dtype)
    edit("x.zarr/zarr.json", fill_value=spelled)
    assert int.from_bytes(tc.load("x.zarr").tobytes(), "little") == bits


@pytest.mark.parametrize("options", [{"zarr_format": 2, "order": "F"}, {}, {"shards": (4, 4)}], ids=str)
def test_strings_of_any_length(options):
    stored = zarr.create_array("x.zarr", shape=(5, 3), chunks=(2, 2), dtype=str, fill_value="?", **options)
    stored[:3] = [["", "Größe", "a" * 9], ["東京", "b", "c"], ["d", "e", "f"]]
    assert_same(tc.load("x.zarr"), np.array(stored[...].tolist()))
    tc.append("x.zarr", np.array([["x", "ü", ""]] * 2))
    grown = zarr.open("x.zarr")
    assert (grown.dtype.kind, grown[4:].tolist()) == ("T", [["?"] * 3] + [["x", "ü", ""]] * 2)


def test_what_only_tensorstore_writes():
    def sharded(shape, *inner, **more):
        index = [{"name": "bytes", "configuration": {"endian": "big"}}]
        config = {"chunk_shape": shape, "codecs": list(inner) or ["bytes"], "index_codecs": index, **more}
        return {"name": "sharding_indexed", "configuration": config}

    grid = {"name": "regular", "configuration": {"chunk_shape": [8, 4, 6]}}
    transposed = {"name": "transpose", "configuration": {"order": [2, 0, 1]}}
    arrays = {
        "a/nested": ("int32", [sharded([4, 4, 3], sharded([2, 1, 3]), index_location="start")]),
        "a/transposed": ("int32", [transposed, sharded([3, 4, 2])]),
        "b/c/half": ("bfloat16", ["bytes"]),
    }
    for name, (dtype, codecs) in arrays.items():
        stored = tensorstore_at(f"x.zarr/{name}", shape=CUBE.shape, data_type=dtype, chunk_grid=grid, codecs=codecs)
        stored[3:] = CUBE[3:].astype(stored.dtype.numpy_dtype)
        assert_same(tc.open("x.zarr")[name][...], stored.read().result())
        assert_same(tc.open("x.zarr")[name][5:, ::3, 4], stored[5:, ::3, 4].read().result())
    assert tc.open("x.zarr")["a/transposed"].chunks == (4, 2, 3)


def group_of_theirs(path, version):
    root = zarr.open_group(path, zarr_format=version, attributes={"title": "Größe", "gap": float("nan"), "n": 2**70})
    root.create_group("a/empty").attrs["levels"] = [1, 2]
    root.create_array("a/0", data=CUBE, chunks=(5, 5, 5)).attrs["units"] = "K"
    root.create_array("c", data=np.array(2.5))
    return root


def assert_is_that_group(path):
    file = tc.open(path)
    assert sorted(file) == ["a/0", "a/empty", "c"]
    assert file.attributes == {"a/empty": {"levels": [1, 2]}, "a/0": {"units": "K"}}
    assert (file.metadata["title"], file.metadata["n"], np.isnan(file.metadata["gap"])) == ("Größe", 2**70, True)
    assert np.array_equal(file["a/0"], CUBE) and file["c"][()] == 2.5


@every_version
def test_groups_as_folders_and_as_people_zip_them(version):
    group_of_theirs("x.zarr", version)
    Path("x.zarr/.DS_Store").touch()
    Path("x.zarr/a/.ipynb_checkpoints").mkdir()
    os.rename("x.zarr", "renamed")
    for path in "renamed", "renamed/", "renamed/" + {2: ".zgroup", 3: "zarr.json"}[version]:
        assert_is_that_group(path)
    assert tc.open("renamed").format == VERSIONS[version]
    for spell in str, lambda key: f"./x.zarr/{key}", lambda key: f"x.zarr/{key}".replace("/", "\\"):
        with zipfile.ZipFile("x.zip", "w", zipfile.ZIP_DEFLATED) as zipped:
            for path in Path("renamed").rglob("*"):
                if path.is_file():
                    zipped.writestr(spell(path.relative_to("renamed")), path.read_bytes())
            zipped.writestr("__MACOSX/x.zarr/._zarr.json", b"\0")
        assert_is_that_group("x.zip")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_the_last_of_a_zips_repeated_keys_counts():
    with zarr.storage.ZipStore("x.zip", mode="w") as store:
        zarr.create_array(store, data=CUBE, chunks=(5, 5, 5), shards=(10, 10, 10))[0] = -1
    assert tc.load("x.zip")[:2, 0, 0].tolist() == [-1, CUBE[1, 0, 0]]


@every_version
def test_stale_consolidated_metadata_hides_nothing(version):
    root = group_of_theirs("x.zarr", version)
    zarr.consolidate_metadata("x.zarr")
    assert not tc.open("x.zarr").warnings
    root["a/0"].append(CUBE)
    root.create_array("late", data=CUBE)
    with pytest.warns(tc.LossWarning, match="out of date"):
        file = tc.open("x.zarr")
    assert (len(file["a/0"]), "late" in file) == (26, True)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"codecs": [{"name": "bytes"}, {"name": "squeeze9"}]}, "squeeze9"),
        ({"codecs": [{"name": "numcodecs.pickle"}]}, "never run"),
        ({"data_type": "int4"}, "int4"),
        ({"chunk_grid": {"name": "rectilinear"}}, "rectilinear"),
        ({"offsets": [1]}, "offsets"),
        ({"fill_value": 2**31}, "fill value"),
        ({"shape": [2**62, 2**62, 1]}, "overflow"),
        ({"node_type": 5}, "node_type"),
    ],
)
def test_an_array_that_cannot_be_read_does_not_block_the_others(entries, cause):
    group_of_theirs("x.zarr", 3)
    edit("x.zarr/a/0/zarr.json", **entries)
    file = tc.open("x.zarr")
    assert file["c"][()] == 2.5
    with pytest.raises(tc.Error, match=f'"a/0".*{cause}'):
        file["a/0"]


@pytest.mark.parametrize("options", [{"compressors": None}, {}, {"shards": (10, 10, 10)}], ids=str)
@pytest.mark.parametrize("damage", ["emptied", "cut", "longer", "folder", "pipe", "dangling link"])
def test_a_damaged_chunk_is_never_the_fill_value(options, damage):
    zarr.create_array("x.zarr", data=CUBE, chunks=(5, 5, 5), **options)
    chunk = Path("x.zarr/c/0/0/0")
    data = chunk.read_bytes()
    chunk.unlink()
    match damage:
        case "folder":
            chunk.mkdir()
        case "pipe":
            os.mkfifo(chunk)
        case "dangling link":
            chunk.symlink_to("gone")
        case _:
            chunk.write_bytes({"emptied": b"", "cut": data[:-3], "longer": data + b"abc"}[damage])
    with pytest.raises(tc.Error, match="its chunk"):
        tc.load("x.zarr")
    assert_same(tc.open("x.zarr")["x"][10:], CUBE[10:])


def test_no_flipped_bit_of_a_checked_shard_goes_unnoticed():
    inner = ShardingCodec(chunk_shape=(2,), codecs=[BytesCodec(), Crc32cCodec()])
    zarr.create_array("x.zarr", data=np.arange(4, dtype="u2") + 1, chunks=(4,), serializer=inner, compressors=None)
    assert tc.open("x.zarr").has_checksums
    data = Path("x.zarr/c/0").read_bytes()
    for at in range(len(data)):
        Path("x.zarr/c/0").write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        with pytest.raises(tc.Error, match="CRC-32C"):
            tc.load("x.zarr")


def test_a_petabyte_of_fill_values_opens_and_is_not_loaded():
    zarr.create_array("x.zarr", shape=(2**25, 2**25), chunks=(64, 64), dtype="u1", fill_value=3)[5, 5] = 9
    assert tc.open("x.zarr")["x"][5, 4:7].tolist() == [3, 9, 3]
    with pytest.raises(tc.Error, match="expanded_bytes"):
        tc.convert("x.zarr", "y.zarr")


def test_links_do_not_lead_in_circles_and_lost_metadata_is_reported():
    group_of_theirs("x.zarr", 2)
    os.symlink("..", "x.zarr/a/up")
    os.remove("x.zarr/c/.zarray")
    with pytest.warns(tc.LossWarning) as caught:
        assert sorted(tc.open("x.zarr")) == ["a/0", "a/empty", "a/up"]
    assert "no metadata" in str(caught[0].message) and "link" in str(caught[1].message)


@pytest.mark.parametrize("replace", ["save", "zarr-python", "remove"])
def test_a_reader_of_a_replaced_store_gets_no_fill_values(replace):
    tc.save("x.zarr", {"x": CUBE}, chunks=(5, 5, 5))
    lazy = tc.open("x.zarr")["x"]
    if replace == "save":
        tc.save("x.zarr", {"x": -CUBE}, chunks=(5, 5, 5))
    elif replace == "remove":
        shutil.rmtree("x.zarr/x/c/0")
        os.remove("x.zarr/x/zarr.json")
    else:
        zarr.create_array("x.zarr/x", shape=(20, 10, 7), chunks=(5, 5, 5), dtype="i4", overwrite=True)
    with pytest.raises(OSError, match="replaced"):
        lazy[0]


# Writing


@every_version
@pytest.mark.parametrize("compression", ["none", "auto", "max", "zstd", "zstd:7", "gzip", "deflate:9", "zlib", "lz4"])
def test_all_three_libraries_read_every_compression(version, compression):
    rng = np.random.default_rng(0)
    arrays = {
        "cube": CUBE,
        "rounded": rng.normal(280, 1, (300, 200)).round(1).astype("f4"),
        "noise": rng.random(40_000),
    }
    tc.save("x.zarr", arrays, compression, format=VERSIONS[version], chunks={"cube": (4, 4, 4)})
    dataset = xr.open_zarr("x.zarr", chunks=None)
    for name, array in arrays.items():
        assert_same(zarr.open("x.zarr")[name][...], array)
        assert_same(tensorstore_at(f"x.zarr/{name}", version).read().result(), array)
        assert_same(dataset[name].values, array)
        assert_same(tc.open("x.zarr")[name][...], array)
    assert tc.open("x.zarr")["cube"].dim_names is None
    assert opened_by_us("x.zarr").identical(dataset)


def opened_by_us(path, **options):
    return xr.open_dataset(path, engine="tensorcask", **options)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 14), st.integers(1, 3)), max_size=4), st.integers(0, 5), st.booleans())
def test_any_shape_in_any_chunks_grows_by_any_rows(axes, added, is_v2):
    shape, chunks = [length for length, _ in axes], [chunk for _, chunk in axes]
    if is_v2 or np.prod(shape) < 2000:
        chunks = [3 * chunk for chunk in chunks]
    array = np.arange(np.prod(shape, dtype=int), dtype="u2").reshape(shape)
    tc.save("x.zarr", array, format="zarr2" if is_v2 else None, chunks=chunks or None, sync=False)
    if axes:
        tc.append("x.zarr", array[:added], sync=False)
        array = np.concatenate([array, array[:added]])
    assert_same(tc.load("x.zarr"), array)
    assert_same(tensorstore_at("x.zarr", 2 if is_v2 else 3).read().result(), array)


def test_very_many_chunks_go_into_shards_whatever_the_threads():
    array = np.arange(300 * 200, dtype="f4").reshape(300, 200)
    for threads in 1, 3:
        tc.save(f"{threads}.zarr", array, "auto", chunks=(2, 3), threads=threads)
    stored = zarr.open("1.zarr")
    assert (stored.chunks, len(files_in("1.zarr"))) == ((2, 3), 4)
    assert_same(stored[95:105, 190:], array[95:105, 190:])
    assert_same(tensorstore_at("1.zarr").read().result(), array)
    assert all(Path(name).read_bytes() == Path(f"3{name[1:]}").read_bytes() for name in files_in("1.zarr"))


@every_version
def test_a_checkpoint_comes_back_as_it_was(version):
    tree = {
        "model": {"w": sample(ml_dtypes.bfloat16), "q": sample(ml_dtypes.float8_e4m3fn), "empty": {}},
        "state": {3: {"step": np.array(7)}, 1: [CUBE, None, "text"]},
        "config": {"a/b": (0.9, float("inf")), "": b"\0", "seed": 2**100},
        "step": 7,
    }
    attributes = {"model": {"gap": float("nan"), "raw": b"\xff"}, "model/w": {"by": {1: "me"}, "range": [-np.inf, 0]}}
    tc.save("x.zarr", tree, format=VERSIONS[version], attributes=attributes, metadata={"n": 1})
    assert tc.dumps(tc.load("x.zarr")) == tc.dumps(tree)
    assert repr(tc.open("x.zarr").attributes) == repr(attributes)
    assert_same(tensorstore_at("x.zarr/model/w", version).read().result(), tree["model"]["w"])
    tc.save("x.zarr", {"s": scipy.sparse.eye_array(3).tocsr(), "a/b": CUBE, "a/c": CUBE}, format=VERSIONS[version])
    assert (tc.load("x.zarr")["s"].nnz, list(zarr.open("x.zarr")["a"].array_keys())) == (3, ["b", "c"])


def test_chunks_of_fill_values_are_left_out_as_far_as_they_can_be_loaded():
    zarr.create_array("in.zarr", shape=(8, 8), chunks=(2, 2), dtype="f4", fill_value=np.nan)[0, 0] = 1
    tc.convert("in.zarr", "out.zarr")
    assert len(files_in("out.zarr")) == 2
    stored = zarr.create_array("zeros.zarr", shape=(2**26 + 2**20,), chunks=(2**18,), dtype="f4")
    stored.with_config({"write_empty_chunks": True})[0] = 0
    for number in range(1, stored.nchunks):
        os.link("zeros.zarr/c/0", f"zeros.zarr/c/{number}")
    tc.convert("zeros.zarr", "out.zarr", compression="zstd")
    assert 1 < len(files_in("out.zarr")) < stored.nchunks
    assert len(tc.load("out.zarr")) == stored.size


@pytest.mark.parametrize(
    "name", ["../up", "/root", "a//b", ".", "", "zarr.json", "a/.zattrs", "a\\b", "a\0", "x" * 256]
)
def test_a_name_that_is_no_plain_path_is_refused(name):
    with pytest.raises(ValueError, match="names become paths"):
        tc.save("x.zarr", {name: CUBE})
    assert not os.listdir()


def test_other_refusals_leave_all_as_it_is():
    Path("mine.zarr").mkdir()
    Path("mine.zarr/0").write_text("mine")
    Path("file.zarr").write_text("mine")
    before = files_in(".")
    refused = [
        (lambda: tc.save("mine.zarr", CUBE), "holds other files"),
        (lambda: tc.append("mine.zarr", CUBE), "holds other files"),
        (lambda: tc.save("file.zarr", CUBE), "this is a file"),
        (lambda: tc.save("x.zip", CUBE, format="zarr"), "not as a zip"),
        (lambda: tc.dumps(CUBE, "zarr"), "to a path"),
        (lambda: tc.save("x.zarr", {"a": CUBE, "a/b": CUBE}), "both lie at"),
        (lambda: tc.save("x.zarr", np.zeros(2, np.dtype("u1,f8", align=True))), "padding"),
    ]
    for call, cause in refused:
        with pytest.raises(ValueError, match=cause):
            call()
    assert (files_in("."), sorted(os.listdir())) == (before, ["file.zarr", "mine.zarr"])


def test_a_store_can_be_converted_onto_itself_and_written_in_pieces():
    with tc.Writer("x.zarr", chunks=(4, 4, 4)) as writer:
        writer.append("x", CUBE[:5])
        writer.append("x", CUBE[5:])
    tc.convert("x.zarr", "x.zarr/", format="zarr2", chunks=(13, 1, 7))
    assert_same(zarr.open("x.zarr", zarr_format=2)["x"][...], CUBE)
    assert not list(Path().rglob("zarr.json"))


# Appending


@every_version
def test_an_append_touches_only_the_last_chunks(version):
    tc.save("x.zarr", {"x": CUBE, "still": CUBE, "log": [1]}, "auto", format=VERSIONS[version], chunks=(4, 10, 7))
    before, reader = files_in("x.zarr"), tc.open("x.zarr")["x"]
    tc.append("x.zarr", {"x": CUBE[:5], "new": {"y": CUBE[0]}, "log": [2]})
    changed = {name for name, stamp in files_in("x.zarr").items() if before.get(name, stamp) != stamp}
    expected = {2: [".zattrs", ".zmetadata", "x/.zarray", "x/3.0.0"], 3: ["zarr.json", "x/zarr.json", "x/c/3/0/0"]}
    assert changed == {f"x.zarr/{name}" for name in expected[version]}
    theirs = zarr.open_consolidated("x.zarr")
    assert_same(theirs["x"][...], np.concatenate([CUBE, CUBE[:5]]))
    assert_same(theirs["new/y"][...], CUBE[0])
    assert_same(reader[...], CUBE)
    assert tc.load("x.zarr")["log"] == [1, 2]
    with pytest.raises(ValueError, match="would go stale"):
        tc.append("x.zarr/x", CUBE)


@every_version
@pytest.mark.parametrize("member", ["x", "new", "group/y"])
def test_a_member_of_a_consolidated_store_is_not_written_alone(version, member):
    tc.save("x.zarr", {"x": CUBE, "group": {"y": CUBE}}, format=VERSIONS[version])
    before = files_in("x.zarr")
    for write in (tc.save, tc.append):
        with pytest.raises(ValueError, match=r"would go stale.*replace="):
            write(f"x.zarr/{member}", CUBE[:2], format=VERSIONS[version])
    assert files_in("x.zarr") == before
    tc.append("x.zarr", {member: CUBE[:2]}, replace=member)
    assert_same(zarr.open_consolidated("x.zarr")[member][...], CUBE[:2])
    zarr.create_group("plain.zarr", zarr_format=version)
    tc.save("plain.zarr/x", CUBE, format=VERSIONS[version])
    assert_same(zarr.open_group("plain.zarr")["x"][...], CUBE)


def test_a_reader_never_gets_the_steps_that_followed_a_truncation():
    for number in range(5):
        tc.append("x.zarr", {"u": np.full(3, number)}, stack=True, sync=False)
    before = tc.open("x.zarr")["u"]
    tc.truncate("x.zarr", 3)
    after = tc.open("x.zarr")["u"]
    for number in range(4):
        tc.append("x.zarr", {"u": np.full(3, 10 + number)}, stack=True, sync=False)
    with pytest.raises(OSError, match="open it again"):
        before[...]
    assert after[:, 0].tolist() == [0, 1, 2]


def test_rows_that_a_shrunk_array_has_left_do_not_come_back():
    zarr.create_array("x.zarr", data=np.arange(1, 9), chunks=(2,))
    edit("x.zarr/zarr.json", shape=[3])
    tc.append("x.zarr", np.zeros(4, int))
    assert zarr.open("x.zarr")[...].tolist() == [1, 2, 3, 0, 0, 0, 0]


# xarray


def packed_weather(path, version):
    dataset = weather().drop_vars("wave")
    dataset["t"] = dataset.t.round(1).astype("f8")
    dataset["t"][1, 1, 1] = 0
    encoding = {"t": {"dtype": "i2", "scale_factor": 0.125, "_FillValue": -9999}, "lat": {"_FillValue": 20.0}}
    dataset.to_zarr(path, zarr_format=version, encoding=encoding)


@every_version
@pytest.mark.parametrize("options", [{}, {"decode_cf": False}, {"chunks": {}}], ids=str)
def test_our_backend_equals_xarrays_own(version, options):
    packed_weather("x.zarr", version)
    xr.testing.assert_identical(opened_by_us("x.zarr", **options), xr.open_dataset("x.zarr", engine="zarr", **options))


@every_version
@pytest.mark.parametrize("target", ["zarr", "zarr2", "cask"])
def test_a_conversion_masks_what_the_source_does(version, target):
    packed_weather("x.zarr", version)
    tc.convert("x.zarr", "copy", format=target)
    copy = opened_by_us("copy") if target == "cask" else xr.open_zarr("copy")
    xr.testing.assert_identical(copy, xr.open_zarr("x.zarr"))


@every_version
def test_xarray_reads_a_saved_dataset_and_appends_to_its_own_store(version):
    tc.save("ours.zarr", weather(), format=VERSIONS[version])
    xr.testing.assert_identical(xr.open_zarr("ours.zarr"), weather())
    packed_weather("x.zarr", version)
    old = xr.load_dataset("x.zarr", engine="zarr")
    more = old.assign_coords(time=old.time + np.timedelta64(1, "D"))
    tc.append("x.zarr", more)
    xr.testing.assert_identical(xr.open_zarr("x.zarr").isel(time=slice(4, None)), more)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_anndatas_sparse_matrices_in_both_directions(layout):
    matrix = scipy.sparse.random(5, 7, 0.3, layout, rng=0)
    attributes = {"encoding-type": f"{layout}_matrix", "encoding-version": "0.1.0", "shape": [5, 7]}
    group = zarr.create_group("cells.zarr").create_group("X", attributes=attributes)
    for part in ("data", "indices", "indptr"):
        group.create_array(part, data=getattr(matrix, part))
    assert (tc.load("cells.zarr")["X"] != matrix).nnz == 0
    tc.convert("cells.zarr", "copy.zarr")
    tc.append("copy.zarr", {"n": np.ones(2)})
    copy = zarr.open_group("copy.zarr")["X"]
    assert dict(copy.attrs) == attributes and np.array_equal(copy["indptr"], matrix.indptr)
