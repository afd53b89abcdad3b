"""Reading HDF5, against h5py."""

import gzip
import zipfile
from pathlib import Path

import h5py
import hdf5plugin
import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

import tensorcask as tc
from arrays import PLAIN, assert_same, random_array
from hdf5_oracle import assert_as_h5py_reads

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("error::tensorcask.LossWarning")]
FIXTURES = Path(__file__).parents[2] / "crates/tensorcask/tests/fixtures/hdf5"
# If netCDF4 was imported first, h5py has found its plugins, which belong to another copy of the HDF5 library.
hdf5plugin.register(force=True)
VERSIONS = ["earliest", "v108", "v110", "latest"]
TEXT = h5py.string_dtype()
RECORDS = [
    np.dtype([("id", ">i4"), ("xyz", "f4", (3,)), ("tag", "S2")]),
    np.dtype([("a", "u1"), ("b", [("c", ">f8"), ("d", "i2", (2, 2)), ("on", "?")])]),
    np.dtype([("a", "u1"), ("z", "c16")], align=True),
]


def create(version="earliest", name="x.h5", **options):
    return h5py.File(name, "w", libver=(version, "latest"), **options)


def reason(name, path="x.h5"):
    with pytest.raises(tc.Error) as caught:
        tc.open(path)[name][...]
    return str(caught.value)


@pytest.mark.parametrize("version", VERSIONS)
def test_every_dtype_in_every_layout_and_as_an_attribute(version):
    dtypes = [*PLAIN, *map(np.dtype, ["c16", "g", "G", "S5", "V3"]), *RECORDS]
    dtypes += [dtype.newbyteorder(">") for dtype in dtypes if dtype.kind in "iufc" and dtype.char not in "gG"]
    compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    compact.set_layout(h5py.h5d.COMPACT)
    with create(version) as file:
        for number, dtype in enumerate(dtypes):
            array, group = random_array(dtype, (5, 3), number), file.create_group(str(number))
            group["contiguous"], group["scalar"], group["empty"] = array, array[0, 0, ...], array[:0]
            group.create_dataset("compact", data=array, dcpl=compact)
            group.create_dataset("chunked", data=array, chunks=(2, 2))
            group.create_dataset("filtered", data=array, chunks=(2, 2), shuffle=True, compression="gzip")
            group.attrs["array"], group.attrs["scalar"], group.attrs["empty"] = array, array[0, 0, ...], array[:0]
    assert len(assert_as_h5py_reads("x.h5")) == 6 * len(dtypes)


@pytest.mark.parametrize("version", ["earliest", "v110", "latest"])
def test_any_slice_of_any_chunk_index(version):
    """Which index a dataset gets follows from its largest shape, its filters and when its room is taken."""
    rng = np.random.default_rng(1)
    with create(version) as file:
        for number in range(60):
            shape = rng.integers(1, 12, rng.integers(1, 4))
            chunks = [int(rng.integers(1, length + 1)) for length in shape]
            limits = [rng.choice([length, length + 7, None]) if number % 4 else length for length in shape]
            options = [{}, {"compression": "gzip"}, {"fletcher32": True}][number % 3]
            if number % 10 == 0:
                options["dcpl"] = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
                options["dcpl"].set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = file.create_dataset(
                str(number), shape, ">i2", chunks=tuple(chunks), maxshape=limits, fillvalue=-7, **options
            )
            for _ in range(number % 5):
                box = tuple(slice(*sorted(rng.integers(0, length + 1, 2))) for length in shape)
                dataset[box] = rng.integers(0, 999, dataset[box].shape)
            if number % 7 == 0:
                dataset.resize(np.maximum(shape - 2, 1))
    assert_as_h5py_reads("x.h5")
    with h5py.File("x.h5") as file:
        for name, lazy in tc.open("x.h5").items():
            box = tuple(slice(rng.integers(0, length), None, rng.integers(1, 4)) for length in lazy.shape)
            assert_same(lazy[box], file[name][box])
            assert lazy.fill_value == -7


@pytest.mark.parametrize(
    ("version", "limits"),
    [("earliest", None), ("latest", None), ("latest", (None, 2)), ("latest", (None, None))],
    ids=["version 1 B-tree", "fixed array", "extensible array", "version 2 B-tree"],
)
def test_an_index_of_several_levels_or_pages(version, limits):
    with create(version) as file:
        dataset = file.create_dataset("x", (150_000, 2), "u1", chunks=(1, 1), maxshape=limits)
        dataset[:2500], dataset[-1500:-1000] = random_array("u1", (2500, 2)), 5
        parts = [np.s_[:3000], np.s_[-1600:-900, 1], np.s_[::1009], np.s_[1234, 1]]
        expected = [dataset[part] for part in parts]
    lazy = tc.open("x.h5")["x"]
    for part, values in zip(parts, expected, strict=True):
        assert_same(lazy[part], values)


BLOSC = [
    hdf5plugin.Blosc(cname=name, shuffle=shuffle)
    for name in ["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"]
    for shuffle in range(3)
]
FILTERS = [
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"compression": "lzf", "shuffle": True},
    {"compression": "lzf"},
    hdf5plugin.Zstd(),
    hdf5plugin.LZ4(),
    hdf5plugin.LZ4(nbytes=1000),
    hdf5plugin.BZip2(),
    *(hdf5plugin.Bitshuffle(nelems=count, cname=name) for count in [0, 64] for name in ["none", "lz4", "zstd"]),
    *BLOSC,
]


def test_every_filter():
    ramp = np.cumsum(np.random.default_rng(0).integers(0, 50, 20_003) // 49)
    with create() as file:
        for number, options in enumerate(FILTERS):
            # Repeats far apart, a chunk that no compressor shrinks, and a count that eight does not divide.
            file.create_dataset(f"{number}/long", data=np.tile(ramp, 2).astype("f4"), chunks=(40_000,), **options)
            file.create_dataset(f"{number}/noise", data=random_array("u2", (999,)), chunks=(333,), **options)
            file.create_dataset(f"{number}/odd", data=ramp[:1001].astype("S3"), chunks=(1001,), **options)
    assert_as_h5py_reads("x.h5")


def test_a_checksum_is_checked_unless_the_user_says_otherwise():
    with create("latest") as file:
        start = file.create_dataset("x", data=np.arange(9), fletcher32=True).id.get_chunk_info(0).byte_offset
        file["named"] = [1]
    data = bytearray(Path("x.h5").read_bytes())
    data[start] ^= 1
    Path("x.h5").write_bytes(data)
    assert "Fletcher-32 checksum does not match" in reason("x")
    assert tc.open("x.h5", verify=False)["x"][0] == 1
    with pytest.raises(tc.Error, match="checksum of an object header"):
        tc.loads(bytes(data).replace(b"named", b"nameD"))


@pytest.mark.parametrize("version", ["earliest", "latest"])
def test_strings_of_variable_length(version):
    words = np.array([["", "größe", "温度 🌡"], ["a" * 300, "b", "c"]], dtype=object)
    table = np.array([("ab", 1, (2.5, "x")), ("", 2, (0, "äöüß"))], [("s", TEXT), ("n", ">i2"), ("in", "f4,O")])
    with create(version) as file:
        file.create_dataset("plain", data=words, dtype=TEXT)
        file.create_dataset("shuffled", data=words, dtype=TEXT, chunks=(1, 2), shuffle=True, compression="gzip")
        file.create_dataset("many", data=[str(n) * (n % 9) for n in range(9000)], dtype=TEXT)
        file.create_dataset("unwritten", (5,), TEXT, chunks=(2,))[3] = "only"
        file.create_dataset("filled", (4,), TEXT, chunks=(2,), fillvalue="none")[1:3] = "only"
        file["scalar"], file.attrs["text"], file.attrs["words"] = "one", "größe", words.astype(TEXT)
        file["table"] = table.astype([("s", TEXT), ("n", ">i2"), ("in", [("f0", "f4"), ("f1", TEXT)])])
    assert_as_h5py_reads("x.h5")
    assert_same(tc.open("x.h5")["many"][8000:8003], np.array(["80008000" * 4, "", "8002"], "U32"))


def test_strings_that_are_not_utf8_keep_their_bytes():
    with create() as file:
        file.create_dataset("x", data=[b"gr\xf6\xdfe", b"a"], dtype=h5py.string_dtype("ascii"))
        file.attrs.create("unit", b"\xb0C", dtype=h5py.string_dtype("ascii"))
    assert (tc.load("x.h5")["x"].tolist(), tc.open("x.h5").metadata) == ([b"gr\xf6\xdfe", b"a"], {"unit": b"\xb0C"})


@pytest.mark.parametrize("padding", [h5py.h5t.STR_NULLTERM, h5py.h5t.STR_SPACEPAD])
def test_strings_as_c_and_fortran_pad_them(padding):
    stored = h5py.h5t.C_S1.copy()
    stored.set_size(5)
    stored.set_strpad(padding)
    raw = np.array(
        [b"ab\0xy", b"a b  ", b"abcd\0"] if padding == h5py.h5t.STR_NULLTERM else [b"a b  ", b"     ", b"abcde"]
    )
    with create() as file:
        for name, options in {"plain": {}, "chunked": {"chunks": (2,)}, "deflated": {"compression": "gzip"}}.items():
            file.create_dataset(name, (3,), h5py.Datatype(stored), **options).id.write(
                h5py.h5s.ALL, h5py.h5s.ALL, raw, mtype=stored
            )
    assert_as_h5py_reads("x.h5")


def test_enums_arrays_times_and_named_types():
    times = np.array(["2020-01-01", "NaT"], "M8[s]")
    with create() as file:
        file["type"] = RECORDS[0]
        file.create_dataset("rows", data=random_array(RECORDS[0], (3,)), dtype=file["type"])
        file["rows"].attrs.create("first", file["rows"][0], dtype=file["type"])
        file.create_dataset("colour", data=[2, 0], dtype=h5py.enum_dtype({"red": 0, "blue": 2}, ">i2"))
        file.create_dataset("vectors", (5,), "(2,3)>f4", chunks=(2,))[1:4] = random_array("f4", (3, 2, 3))
        file["times"] = times.astype(h5py.opaque_dtype(times.dtype))
        file.attrs["nothing"] = h5py.Empty("f4")
    assert assert_as_h5py_reads("x.h5") == ["colour", "rows", "times", "vectors"]


@pytest.mark.parametrize(("version", "ordered"), [("earliest", False), ("latest", False), ("latest", True)])
def test_many_members_and_attributes_keep_their_order(version, ordered):
    names = [f"{number * 7919 % 2500}{'-' * 250}" for number in range(2500)]
    with create(version, track_order=ordered) as file:
        first = file.create_dataset("first", data=[1], track_order=ordered)
        for name in names:
            file[name] = first
        for name in names[::3]:
            del file[name]
        for number, name in enumerate(names[:200]):
            file.attrs[name] = np.arange(number**2 // 30)
        if version == "latest":
            file.attrs["large"] = np.arange(20_000)
        order, attributes = list(file), dict(file.attrs)
    ours = tc.open("x.h5")
    assert list(ours) == order and list(metadata := ours.metadata) == list(attributes)
    assert all(np.array_equal(metadata[name], value) for name, value in attributes.items())


@pytest.mark.parametrize("version", ["earliest", "latest"])
def test_links(version):
    Path("parts").mkdir()
    with create(name="parts/other.h5") as other:
        other["y"], other["again"] = np.arange(4), h5py.ExternalLink("./other.h5", "/y")
    with create(version) as file:
        file["g/x"] = np.arange(3)
        file["hard"], file["soft"], file["g/near"] = file["g/x"], h5py.SoftLink("/g/x"), h5py.SoftLink("./x")
        file["alias"], file["outer"] = h5py.SoftLink("g"), h5py.ExternalLink("parts/other.h5", "/")
    assert len(assert_as_h5py_reads("x.h5")) == 8
    loaded = tc.load("x.h5")
    assert np.shares_memory(loaded["hard"], loaded["alias"]["near"])


def test_links_that_lead_nowhere_or_in_a_circle_are_skipped():
    with create() as file:
        file["g/x"], file["gone"], file["g/up"] = [1], h5py.SoftLink("/nothing"), file["/"]
        file["a"], file["b"] = h5py.SoftLink("b"), h5py.SoftLink("a")
    with pytest.warns(tc.LossWarning) as warnings:
        assert list(tc.open("x.h5")) == ["g/x"]
    assert [str(it.message).split("skipped ")[1] for it in warnings] == [
        'links that lead nowhere: "a", "b", "gone"',
        'links to a group that holds them: "g/up"',
    ]


def test_nothing_reaches_outside_the_folder(tmp_path):
    Path("inner").mkdir()
    with create(name="secret.h5") as secret:
        secret["x"] = [1]
    with create(name="inner/x.h5") as file:
        file["up"], file["absolute"] = (h5py.ExternalLink(it, "x") for it in ["../secret.h5", tmp_path / "secret.h5"])
        file["missing"], file["good"] = h5py.ExternalLink("missing.h5", "x"), [2]
        file.create_dataset("raw", (8,), "u1", external=[("../secret.h5", 0, 8)])
    assert all("outside its folder" in reason(name, "inner/x.h5") for name in ["up", "absolute"])
    assert "missing.h5" in reason("missing", "inner/x.h5") and "external file" in reason("raw", "inner/x.h5")
    assert tc.open("inner/x.h5")["good"][0] == 2


def test_what_cannot_be_read_is_listed_with_its_reason(cli):
    with create("latest") as file:
        file["good"], file["nothing"] = [1], h5py.Empty("f4")
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))
        file.create_dataset("references", data=[file["good"].ref], dtype=h5py.ref_dtype)
        file.create_dataset("scaled", data=np.arange(40), scaleoffset=0)
        file.create_virtual_dataset("virtual", h5py.VirtualLayout((1,), "i8"))
        file["good"].attrs["self"] = file["good"].ref
    done = cli("ls", "x.h5")
    for cause in ["lists of variable length", "holds references", '6 ("scaleoffset")', "virtual dataset"]:
        assert cause in done.stdout
    assert 'skipped attributes that hold references or lists of variable length: "good/self"' in done.stderr
    assert cli.json("ls", "x.h5")["values"] == {"nothing": None}


def test_labels_and_scales_name_axes():
    with create() as file:
        file["x"], file["far/y"], file["t"] = [1.0, 2.0], [1.0, 2.0, 3.0], np.zeros((2, 3, 4, 5))
        file["x"].make_scale("longitude")
        file["far/y"].make_scale()
        file["t"].dims[0].attach_scale(file["x"])
        file["t"].dims[1].attach_scale(file["far/y"])
        file["t"].dims[2].label = "level"
    ours = tc.open("x.h5")
    assert (list(ours["t"].dim_names), list(ours["x"].dim_names)) == (["x", "y", "level", ""], ["x"])
    assert ours.attributes == {"x": {"NAME": b"longitude"}}


def test_attributes_in_a_listing_are_numbers_and_lists(cli):
    with create() as file:
        file["x"] = [1]
        file["x"].attrs.update(gain=np.float32(0.5), window=np.int8([[1, 2], [3, 4]]), on=True, tag=np.bytes_("ab"))
        file.attrs.update(z=1 + 2j, big=np.uint64(2**63 + 1), nan=[np.nan], row=np.array((1, 2.5), "i2,f4"))
    listing = cli.json("ls", "x.h5")
    assert listing["attributes"] == {"x": {"gain": 0.5, "on": True, "tag": "ab", "window": [[1, 2], [3, 4]]}}
    assert listing["metadata"] == {"big": 2**63 + 1, "nan": ["NaN"], "row": {"f0": 1, "f1": 2.5}, "z": [1, 2]}
    assert "[[1, 2], [3, 4]] (int8)" in cli("ls", "x.h5").stdout


def test_a_user_block_narrow_addresses_and_a_wrapper():
    with create(userblock_size=2048) as file:
        file.create_dataset("x", data=["a", "bc"], dtype=TEXT, chunks=(1,))
    with open("x.h5", "r+b") as file:
        file.write(b"<?xml version='1.0'?>")
    assert assert_as_h5py_reads("x.h5") == ["x"]
    assert tc.loads(gzip.compress(Path("x.h5").read_bytes()))["x"].tolist() == ["a", "bc"]
    narrow = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    narrow.set_sizes(4, 4)
    with h5py.File(h5py.h5f.create(b"narrow.h5", fcpl=narrow)) as file:
        file.create_dataset("g/x", data=["a", "bc"], dtype=TEXT, chunks=(1,)).attrs["unit"] = "m"
    assert assert_as_h5py_reads("narrow.h5") == ["g/x"]


def test_a_petabyte_of_fill_values_opens_and_is_sliced():
    with create("latest") as file:
        file.create_dataset("chunked", (1 << 25, 1 << 25), "u1", chunks=(64, 64), maxshape=(None, None))[70, 70] = 9
        file.create_dataset("unwritten", (1 << 25, 1 << 25), "u1", fillvalue=3)
    ours = tc.open("x.h5")
    assert (ours["chunked"][70, 69:72].tolist(), ours["unwritten"][5, :2].tolist()) == ([0, 9, 0], [3, 3])
    with pytest.raises(tc.Error, match="expanded_bytes limit"):
        tc.convert("x.h5", "x.npz")


def test_a_file_that_is_written_to_under_a_reader_is_an_error():
    with create() as file:
        file.create_dataset("x", (4,), "i8", chunks=(2,))[:2] = 1
    lazy = tc.open("x.h5")["x"]
    with h5py.File("x.h5", "a") as file:
        file["x"][2:] = 5
    with pytest.raises(OSError, match="has been written to"):
        lazy[2:]


MATRIX = np.float32([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 0, 4]])


def test_anndata_s_sparse_matrices():
    cells = tc.load(FIXTURES / "cells.h5ad")
    assert isinstance(cells["X"], scipy.sparse.csr_matrix) and cells["layers"]["counts"].format == "csc"
    assert (cells["X"].toarray() == MATRIX).all() and (cells["layers"]["counts"].toarray() == MATRIX).all()
    assert cells["obs"]["_index"].tolist() == ["first", "second", "größte"]

    tc.convert(FIXTURES / "cells.h5ad", "copy.h5ad", strict=True)
    with h5py.File(FIXTURES / "cells.h5ad") as theirs, h5py.File("copy.h5ad") as ours:

        def compare(name, item):
            np.testing.assert_equal(dict(ours[name].attrs), dict(item.attrs))
            assert isinstance(item, h5py.Group) or np.array_equal(ours[name], item)

        theirs.visititems(compare)


def test_keras_weights():
    model = tc.open(FIXTURES / "model.keras")
    assert model.format == "keras" and '"class_name": "Sequential"' in model.metadata["config.json"]
    assert_same(model["layers/dense/vars/0"][...], MATRIX)
    assert_same(model["layers/dense_1/vars/0"][:, 0], MATRIX[2].astype(ml_dtypes.bfloat16))

    # Keras takes bfloat16 back only as it writes it.
    tc.convert(FIXTURES / "model.keras", "model.weights.h5")
    with h5py.File("model.weights.h5") as file:
        assert file["layers/dense_1/vars/0"].dtype == "V2" and isinstance(file["vars"], h5py.Group)

    with (
        zipfile.ZipFile(FIXTURES / "model.keras") as old,
        zipfile.ZipFile("new.keras", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert_same(tc.open("new.keras")["layers/dense/vars/0"][...], MATRIX)
