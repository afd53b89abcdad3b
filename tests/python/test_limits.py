"""A tiny file that claims something huge is refused within 1 GiB and 5 seconds, and an honest mask still loads."""

import gzip
import hashlib
import io
import json
import lzma
import os
import re
import struct
import subprocess
import tarfile
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pytest
import zstandard
from xxhash import xxh3_64_intdigest as checksum

import tensorcask as tc

MIB, GIB, HUGE = 1 << 20, 1 << 30, 1 << 40
# The most that one tensor may expand to.
EXPANDED = 256 * MIB
TINY = 100_000
# Seconds of CPU, KiB of address space, half KiB of a written file, and no core dump.
CAPS = 'ulimit -t 5; ulimit -v 1048576; ulimit -f 4194304; ulimit -c 0; exec "$@"'
COMMANDS = {
    "ls": "ls {0}",
    "hash": "ls --hash {0}",
    "show": "show {0}",
    "stats": "stats {0}",
    "verify": "verify {0}",
    "diff": "diff {0} {0}",
    # A compressed output reserves no room, so a claim that gets through cannot fill the disk.
    "convert": "convert --compress deflate {0} out.npz",
    "densify": "convert --dense --compress deflate {0} out.npz",
}
OVER_A_LIMIT = r"(index_bytes|nodes|expanded_bytes) limit"
READERS = "hash show stats verify diff convert"
CLAIMS = []


def claim(extension, cause, commands="ls"):
    """Registers a builder of a file that each of `commands` must refuse, with a message that matches `cause`."""

    def register(build):
        for command in commands.split():
            CLAIMS.append(pytest.param(build, extension, cause, command, id=f"{build.__name__}-{command}"))
        return build

    return register


def capped(binary, folder, command, name, *more):
    """Gives the finished process. Two threads keep its address space the same on every machine."""
    words = ["sh", "-c", CAPS, "sh", binary, *COMMANDS[command].format(name).split(), *more, "--threads", "2"]
    env = {**os.environ, "TMPDIR": str(folder)}
    return subprocess.run(words, capture_output=True, cwd=folder, env=env, text=True, errors="replace", timeout=120)


def u32(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def u64(*numbers):
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def replaced(data, old, new):
    assert old in data
    return data.replace(old, new)


def repeated(compress, head, unit, count, tail=b""):
    """Compresses `head + unit * count + tail` as joined streams, without ever holding it."""
    step = 4 * MIB // len(unit)
    return compress(head) + compress(unit * step) * (count // step) + compress(unit * (count % step) + tail)


def zstd(data):
    return zstandard.compress(data)


def gz(data):
    return gzip.compress(data, 6)


# .npy, .npz, SciPy and metatensor


def npy(descr="|u1", shape=(1,), data=b""):
    return npy_of_text(repr({"descr": descr, "fortran_order": False, "shape": shape})) + data


def npy_of_text(text):
    return b"\x93NUMPY\x02\x00" + u32(len(text)) + text.encode()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


@claim("npy", "truncated.*takes 1099511627776 bytes")
def npy_shape():
    return npy(shape=(HUGE,))


@claim("npy", "overflow|too large|too many")
def npy_shape_that_overflows():
    return npy(shape=(HUGE, HUGE))


@claim("npy", "truncated.*takes")
def npy_item_size():
    return npy([("x", "<f8", (1 << 27,))])


@claim("npy", "rank limit")
def npy_rank():
    return npy(shape=(1,) * 20_000)


@claim("npy", "truncated.*header")
def npy_header_length():
    return b"\x93NUMPY\x02\x00" + u32(0xFFFFFFFF) + b"{"


@claim("npy", "nesting limit")
def npy_nesting():
    return npy_of_text("[" * 90_000)


@claim("npz", "truncated.*takes", READERS)
def npz_shape():
    return zipped({"x.npy": npy(shape=(HUGE,))})


@claim("npz", "cannot hold", "hash")
def npz_inflated_size():
    header = npy(shape=(3 * GIB,))
    return replaced(zipped({"x.npy": header}), u32(len(header)), u32(len(header) + 3 * GIB))


@claim("npz", "more than the file has")
def npz_members_that_overlap():
    whole = zipped({"x.npy": npy(shape=(MIB,), data=bytes(MIB))})
    start, end = whole.index(b"PK\x01\x02"), whole.index(b"PK\x05\x06")
    directory = whole[start:end] * 1000
    return whole[:start] + directory + b"PK\x05\x06" + struct.pack("<4H2IH", 0, 0, 1000, 1000, len(directory), start, 0)


def scipy_coo(side):
    index = npy("<i8", (1,), u64(0))
    return zipped(
        {
            "format.npy": npy("|S3", (), b"coo"),
            "shape.npy": npy("<i8", (2,), u64(side, side)),
            "row.npy": index,
            "col.npy": index,
            "data.npy": npy(data=b"\x01"),
        }
    )


@claim("npz", "expanded_bytes limit", "hash densify")
def scipy_extent():
    return scipy_coo(1 << 30)


@claim("mts", "truncated.*takes")
def mts_keys():
    return zipped({"keys.npy": npy([("key", "<i4")], (HUGE,))})


# Wrappers


@claim("npy.gz", "truncated.*takes")
def gzip_shape():
    return gz(npy(shape=(HUGE,)))


@claim("npy.gz", "deep")
def gzip_depth():
    data = npy(data=b"\x01")
    for _ in range(100):
        data = gz(data)
    return data


@claim("npy.gz", OVER_A_LIMIT)
def gzip_within_gzip():
    return gz(repeated(gz, npy(shape=(16 * GIB,)), b"\0", 16 * GIB))


@claim("npy.zst", OVER_A_LIMIT)
def zstd_within_zstd():
    return zstd(repeated(zstd, npy(shape=(64 * GIB,)), b"\0", 64 * GIB))


@claim("npy.zst", f"unknown format|{OVER_A_LIMIT}")
def zstd_of_no_format():
    return repeated(zstd, b"no tensor", b"\0", 5 * GIB // 2)


@claim("npy.zst", "too much memory")
def zstd_window():
    return b"\x28\xb5\x2f\xfd\x00" + bytes([(31 - 10) << 3]) + b"\x09\0\0x"


@claim("npy.xz", "memory")
def xz_dictionary():
    data = bytearray(lzma.compress(npy(data=b"\x01"), preset=0))
    data[16] = 39  # 3 GiB
    data[20:24] = u32(zlib.crc32(data[12:20]))
    return bytes(data)


# Tar and its indexes


def tar_header(name, size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo(name)
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


def tar(members):
    blocks = (tar_header(name, len(data)) + data + bytes(-len(data) % 512) for name, data in members.items())
    return b"".join(blocks) + bytes(1024)


@claim("tar", "truncated")
def tar_member_size():
    return tar_header("0.npy", HUGE) + bytes(1024)


@claim("tar", "extension of")
def tar_pax_size():
    return tar_header("pax", GIB, tarfile.XHDTYPE) + bytes(1024)


@claim("tar", "recursion limit|nesting limit", "verify")
def tar_json_nesting():
    return tar({"0.json": b"[" * 90_000})


@claim("tar.gz", OVER_A_LIMIT, "verify")
def tar_gzip_field():
    return gz(tar({"0.npy.gz": repeated(gz, npy(shape=(16 * GIB,)), b"\0", 16 * GIB)}))


@claim("tar", OVER_A_LIMIT, "verify")
def tar_json_values():
    return tar({"0.json.gz": repeated(gz, b"[", b"0,", 40_000_000, b"0]")})


@claim("tar.gz", OVER_A_LIMIT, "verify")
def tar_wrapped_fields_that_add_up():
    field = zstd(npy(shape=(15 * MIB,), data=bytes(15 * MIB)))
    return gz(tar({f"{number}.npz": field for number in range(1000)}))


@claim("json", "deep|nesting limit|index_bytes limit")
def wids_index_that_names_itself():
    shards = {"base": "x" * 40_000, "shardlist": [{"url": "a", "nsamples": 1}] * 1500}
    return json.dumps({"wids_version": 1, "datasets": [shards, {"source_url": "tiny.json"}]}).encode()


@claim("index.json.zst", OVER_A_LIMIT)
def shard_index_values():
    return repeated(zstd, b'{"weight_map": {}, "metadata": {"x": [', b"0,", 40_000_000, b"0]}}")


# safetensors, .ten and GGUF


def safetensors(text):
    return u64(len(text)) + text.encode()


@claim("safetensors", "truncated")
def safetensors_header_length():
    return u64(200 * MIB) + b'{"x": {"dtype": "U8"'


@claim("safetensors", "truncated")
def safetensors_shape():
    return safetensors(json.dumps({"x": {"dtype": "U8", "shape": [HUGE], "data_offsets": [0, HUGE]}}))


@claim("safetensors", "overlap")
def safetensors_tensors_that_overlap():
    entry = {"dtype": "U8", "shape": [20_000], "data_offsets": [0, 20_000]}
    return safetensors(json.dumps(dict.fromkeys(range(1000), entry))) + bytes(20_000)


@claim("safetensors", "recursion limit|nesting limit")
def safetensors_nesting():
    return safetensors('{"__metadata__": {"x": ' + "[" * 90_000)


@claim("safetensors.zst", OVER_A_LIMIT)
def safetensors_metadata_values():
    head, count, tail = b'{"__metadata__": {"x": [', 40_000_000, b"0]}}"
    return repeated(zstd, u64(len(head) + 2 * count + len(tail)) + head, b"0,", count, tail)


@claim("safetensors.zst", OVER_A_LIMIT)
def safetensors_rank():
    head, count, tail = b'{"x": {"dtype": "U8", "data_offsets": [0, 0], "shape": [', 70_000_000, b"0]}}"
    return repeated(zstd, u64(len(head) + 2 * count + len(tail)) + head, b"0,", count, tail)


def ten_chunk(data):
    return b"~TenBin~" + u64(len(data)) + data + bytes(-len(data) % 64)


@claim("ten", "truncated")
def ten_chunk_length():
    return b"~TenBin~" + u64(HUGE)


@claim("ten", "takes 1099511627776 bytes")
def ten_shape():
    return ten_chunk(b"u1".ljust(16, b"\0") + u64(1, HUGE)) + ten_chunk(b"")


def gguf(tensors, entries):
    return b"GGUF" + u32(3) + u64(tensors, entries)


GGUF_NAME = u64(1) + b"x"


@claim("gguf", "truncated")
def gguf_tensor_count():
    return gguf(HUGE, 0)


@claim("gguf", "truncated")
def gguf_string_length():
    return gguf(0, 1) + u64(HUGE)


@claim("gguf", "truncated")
def gguf_array_length():
    return gguf(0, 1) + GGUF_NAME + u32(9, 0) + u64(HUGE)


@claim("gguf", "nesting limit")
def gguf_nesting():
    return gguf(0, 1) + GGUF_NAME + u32(9) + (u32(9) + u64(1)) * 8000


@claim("gguf", "rank limit")
def gguf_rank():
    return gguf(1, 0) + GGUF_NAME + u32(0xFFFFFFFF)


@claim("gguf", "truncated")
def gguf_shape():
    return gguf(1, 0) + GGUF_NAME + u32(1) + u64(HUGE) + u32(0) + u64(0)


@claim("gguf.zst", OVER_A_LIMIT, "convert")
def gguf_values():
    return repeated(zstd, gguf(0, 1) + GGUF_NAME + u32(9, 0) + u64(9_999_000), b"\0", 9_999_000)


# PyTorch. These functions give the opcodes of pickles.


def text(string):
    return b"X" + u32(len(string)) + string.encode()


def integer(number):
    return b"\x8a\x08" + u64(number)


def row(*items):
    return b"(" + b"".join(items) + b"t"


def call(module, name, *args):
    return f"c{module}\n{name}\n".encode() + row(*args) + b"R"


def view(shape, strides, kind="Byte", stored=1):
    storage = row(text("storage"), f"ctorch\n{kind}Storage\n".encode(), text("0"), text("cpu"), integer(stored)) + b"Q"
    return storage, integer(0), row(*map(integer, shape)), row(*map(integer, strides))


def tensor(*layout):
    return call("torch._utils", "_rebuild_tensor_v2", *view(*layout), b"\x89}")


def broadcast(*shape):
    return tensor(shape, [0] * len(shape))


def sparse(indices, values, shape):
    layout = call("torch.serialization", "_get_layout", text("torch.sparse_coo"))
    return call("torch._utils", "_rebuild_sparse_tensor", layout, row(indices, values, row(*map(integer, shape))))


def copies(value, count):
    """A list that names one value again and again."""
    return row(value + b"2" * (count - 1))


def torch(value, storage=bytes(8)):
    return zipped({"x/data.pkl": b"\x80\x02" + value + b".", "x/data/0": storage, "x/version": "3"})


@claim("pt", "storage", "hash")
def torch_storage_length():
    return torch(tensor([HUGE], [1], "Byte", HUGE))


@claim("pt", "expanded_bytes limit", READERS)
def torch_broadcast():
    return torch(broadcast(HUGE))


# The first few are within the limit, and a debug build would take too long to read them.
@claim("pt", "expanded_bytes limit", "convert")
def torch_broadcasts_that_add_up():
    return torch(row(*(broadcast(EXPANDED - number) for number in range(1000))))


@claim("pt", "expanded_bytes limit", "hash stats convert")
def torch_names_of_one_broadcast():
    return torch(copies(broadcast(EXPANDED), 1000))


@claim("pt", "expanded_bytes limit", "convert")
def torch_views_that_overlap():
    size = 16 * MIB
    return torch(row(*(tensor([size - number], [1], "Byte", size) for number in range(5000))), bytes(size))


@claim("pt", "expanded_bytes limit", "hash")
def torch_broadcast_that_is_widened():
    function = "_rebuild_device_tensor_from_cpu_tensor"
    return torch(call("torch._utils", function, broadcast(EXPANDED), b"ctorch\ncomplex128\n", text("cpu"), b"\x89"))


@claim("pt", "expanded_bytes limit", "hash")
def torch_broadcast_that_is_dequantized():
    scheme = row(b"ctorch\nper_tensor_affine\n", b"G" + struct.pack(">d", 1), integer(0))
    return torch(call("torch._utils", "_rebuild_qtensor", *view([EXPANDED], [0], "QUInt8"), scheme, b"\x89}"))


@claim("pt", "expanded_bytes limit", "hash densify")
def torch_sparse_extent():
    return torch(sparse(broadcast(1, 1), broadcast(1), [HUGE]))


@claim("pt", "expanded_bytes limit", "hash densify")
def torch_sparse_extents_that_add_up():
    return torch(row(*(sparse(broadcast(1, 1), broadcast(1), [EXPANDED - number]) for number in range(1000))))


@claim("pt", "expanded_bytes limit", "verify")
def torch_sparse_parts_that_are_broadcast():
    return torch(sparse(broadcast(1, EXPANDED // 2), broadcast(EXPANDED // 2), [1]))


@claim("pt", "nodes limit")
def torch_nested_components():
    parts = broadcast(1), broadcast(1 << 24, 1), broadcast(1 << 24, 1), broadcast(1 << 24)
    return torch(call("torch._utils", "_rebuild_nested_tensor", *parts))


@claim("pt", "nesting limit")
def pickle_nesting():
    return torch(b"N" + b"\x85" * 200_000)


@claim("pt", "nodes limit")
def pickle_values_that_double():
    return torch(b"N" + b"2\x86" * 60)


@claim("pt", "index_bytes limit")
def pickle_text_that_is_repeated():
    return torch(copies(text("x" * MIB), 10_000))


@claim("pt", "truncated")
def pickle_text_length():
    return torch(b"\x8d" + u64(HUGE))


@claim("pt", OVER_A_LIMIT)
def pickle_values():
    return torch(row(b"}" * 9_900_000))


def pickle_keys_that_collide():
    taken = b"".join(text(f"k#{number}") + b"N" for number in range(15_000, 30_000))
    return torch(copies(b"(" + taken + (text("k") + b"N") * 15_000 + b"d", 4))


# Arrow


def arrow_stream(column, codec=None, field=None):
    table = pa.table([column], schema=pa.schema([field or pa.field("x", column.type)]))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def arrow_tensor():
    sink = pa.BufferOutputStream()
    pa.ipc.write_tensor(pa.Tensor.from_numpy(np.zeros(777, np.int64)), sink)
    return sink.getvalue().to_pybytes()


def arrow_empty_rows(count, **extension):
    def lists(kind, buffers, child):
        return pa.Array.from_buffers(kind, count, buffers, children=[child])

    zeros = pa.array(np.zeros(count + 1, np.int32))
    data = lists(pa.list_(pa.uint8()), zeros.buffers(), pa.array([], pa.uint8()))
    column = pa.StructArray.from_arrays([data, lists(pa.list_(pa.int32(), 1), [None], zeros)], ["data", "shape"])
    marks = {"ARROW:extension:name": "arrow.variable_shape_tensor", "ARROW:extension:metadata": json.dumps(extension)}
    return arrow_stream(column, "zstd", pa.field("x", column.type, metadata=marks))


@claim("arrows", "truncated")
def arrow_message_length():
    return u32(0xFFFFFFFF, 0x7FFFFFF0) + bytes(64)


@claim("arrow", "footer is longer")
def arrow_footer_length():
    return b"ARROW1\0\0" + u32(0xFFFFFFF0) + b"ARROW1"


@claim("arrows", "too short", "hash")
def arrow_rows():
    return replaced(arrow_stream(pa.array(np.zeros(777, np.int16))), u64(777), u64(HUGE))


@claim("arrows", "cannot hold")
def arrow_inflated_size():
    return replaced(arrow_stream(pa.array(np.zeros(777, np.int16)), "zstd"), u64(2 * 777), u64(HUGE))


@claim("arrows", "depth|nesting")
def arrow_nesting():
    kind = pa.int8()
    for _ in range(500):
        kind = pa.list_(kind, 1)
    return pa.schema([("x", kind)]).serialize().to_pybytes()


@claim("arrows", OVER_A_LIMIT, "verify")
def arrow_rows_of_variable_shape():
    return arrow_empty_rows(9_000_000)


@claim("arrows", OVER_A_LIMIT, "verify")
def arrow_axis_name_in_every_row():
    return arrow_empty_rows(100_000, dim_names=["x" * 50_000])


@claim("tensor", "expanded_bytes limit")
def arrow_tensor_broadcast():
    return replaced(replaced(arrow_tensor(), u32(1) + u64(8), u32(1) + u64(0)), u64(777), u64(HUGE))


# Hpt


def hpt(index, data=b""):
    return b"FASTTENSOR" + b"%20d" % (30 + len(data)) + data + index.encode()


def hpt_record(size, chunks):
    layout = {"begin": 0, "shape": [size], "strides": [1], "size": size, "dtype": "u8", "endian": "Little"}
    return {**layout, "compression_algo": "Zlib", "indices": chunks, "phantom": None}


@claim("hpt", "chunks hold", "hash")
def hpt_shape():
    return hpt(json.dumps(hpt_record(HUGE, [])))


@claim("hpt", "cannot hold", "hash")
def hpt_chunk_size():
    return hpt(json.dumps(hpt_record(HUGE, [[0, 30, 100, HUGE]])), bytes(100))


@claim("hpt", "overlaps", "hash")
def hpt_chunks_that_overlap():
    chunk = zlib.compress(bytes(MIB))
    return hpt(json.dumps(hpt_record(2000 * MIB, [[0, 30, len(chunk), MIB]] * 2000)), chunk)


@claim("hpt", "expanded_bytes limit", "hash stats convert")
def hpt_names_of_one_chunk():
    chunk = zlib.compress(bytes(40 * MIB))
    return hpt(json.dumps([hpt_record(40 * MIB, [[0, 30, len(chunk), 40 * MIB]])] * 300), chunk)


@claim("hpt", "nesting limit")
def hpt_nesting():
    return hpt("[" * 90_000)


@claim("hpt", "index_bytes limit")
def hpt_long_name_of_many_values():
    return hpt(json.dumps({"x" * 49_000: [0] * 25_000}, separators=",:"))


# .cask


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def blob(data):
    return varint(len(data)) + data


def cask(root, data=b""):
    index, start = root + b"\0", 56 + len(data)
    anchor = u64(start + len(index) + 40, start, len(index), checksum(index))
    return b"\x89CASK\r\n\x1a" + u64(1) + bytes(40) + data + index + anchor + u64(checksum(anchor))


def cask_tensor(size, runs, dtype="uint8"):
    return b"\x0a" + blob(blob(dtype.encode()) + b"\x01" + varint(size) + varint(len(runs)) + b"".join(runs))


def cask_list(items):
    return b"\x08" + varint(len(items)) + b"".join(items)


def constant_gibibytes(count):
    """Runs of constant chunks that hold 1 GiB each, and their bytes."""
    chunks, table = b"\x01\x00" * 1024, (u32(2) + u64(checksum(b"\x01\x00"))) * 1024
    starts = (56 + number * len(chunks + table) for number in range(count))
    runs = ([start, GIB, len(chunks), MIB, start + len(chunks)] for start in starts)
    return [b"\x01" + b"".join(map(varint, run)) + u64(checksum(table)) for run in runs], (chunks + table) * count


@claim("cask", "but holds 0 bytes")
def cask_shape():
    return cask(cask_tensor(HUGE, []))


@claim("cask", "does not allow")
def cask_chunk_size():
    return cask(cask_tensor(HUGE, [b"\x01" + varint(56) + varint(HUGE) + b"\x02\0" + u64(0)]), b"\x01\0")


@claim("cask", "two owners")
def cask_runs_that_overlap():
    runs, data = constant_gibibytes(1)
    return cask(cask_tensor(1000 * GIB, runs * 1000), data)


@claim("cask", "index")
def cask_list_length():
    return cask(b"\x08" + varint(HUGE))


@claim("cask", "nesting limit")
def cask_nesting():
    return cask(b"\x08\x01" * 45_000)


@claim("cask", "expanded_bytes limit", "hash stats convert")
def cask_ties_to_constant_chunks():
    runs, data = constant_gibibytes(1)
    return cask(cask_list([cask_tensor(GIB, runs)] + [b"\x0b\x00"] * 1000), data)


@claim("cask.zst", OVER_A_LIMIT, "hash")
def cask_constant_chunks_within_zstd():
    runs, data = constant_gibibytes(1000)
    return zstd(cask(cask_tensor(1000 * GIB, runs), data))


@claim("cask", "index_bytes limit")
def cask_long_name_of_many_values():
    return cask(b"\x09\x01\x06" + blob(b"x" * 49_000) + cask_list([b"\0"] * 49_000))


@pytest.mark.parametrize(("build", "extension", "cause", "command"), CLAIMS)
def test_a_huge_claim_is_refused(binary, tmp_path, build, extension, cause, command):
    name, data = f"tiny.{extension}", build()
    assert len(data) < TINY
    (tmp_path / name).write_bytes(data)
    done = capped(binary, tmp_path, command, name)
    # `ls` reports an unreadable tensor in its row.
    said = done.stderr + done.stdout
    assert done.returncode == (2 if command == "diff" else 1), said[:1000]
    assert re.search(cause, said), said[:1000]


def axis_of_empty_items():
    return npy("|V0", (1 << 60,))


def empty_axis_beside_a_huge_one():
    return npy("<f4", (1 << 60, 0))


def records_of_many_empty_fields():
    inner = [("byte", "|u1"), *((f"f{number}", "|S0") for number in range(2500))]
    return npy([("rows", [("columns", inner, (200,))], (200,))], (2,), bytes(80_000))


@pytest.mark.parametrize("build", [axis_of_empty_items, empty_axis_beside_a_huge_one, records_of_many_empty_fields])
def test_what_takes_no_bytes_takes_no_time(binary, tmp_path, build):
    (tmp_path / "odd.npy.gz").write_bytes(gz(build()))
    for command in ["hash", "show", "stats", "verify", "diff"]:
        done = capped(binary, tmp_path, command, "odd.npy.gz")
        assert done.returncode == 0, done.stderr[:1000]


def test_keys_that_collide_take_linear_time(binary, tmp_path):
    (tmp_path / "odd.pt").write_bytes(pickle_keys_that_collide())
    assert capped(binary, tmp_path, "ls", "odd.pt").returncode == 0


def test_showing_huge_items_does_not_abort(binary, tmp_path):
    runs, data = constant_gibibytes(1)
    (tmp_path / "odd.cask").write_bytes(cask(cask_tensor(2048, runs, f"|V{MIB // 2}"), data))
    done = capped(binary, tmp_path, "show", "odd.cask", "--slice", ":1000")
    assert done.returncode in (0, 1), done.stderr[:1000]


@pytest.mark.parametrize("name", ["mask.npz", "mask.npy.gz", "mask.cask"])
def test_an_honest_mask_loads(binary, cli, tmp_path, name):
    mask = np.zeros((4096, 8192), bool)
    mask[100:103, 200:300] = True
    np.savez_compressed(tmp_path / "mask.npz", mask=mask)
    if name == "mask.npy.gz":
        (tmp_path / name).write_bytes(gz(npy("|b1", mask.shape, mask.tobytes())))
    elif name == "mask.cask":
        cli("convert", "mask.npz", name, "--compress", "auto")
    assert (tmp_path / name).stat().st_size * 1000 < mask.nbytes
    done = capped(binary, tmp_path, "hash", name)
    assert done.returncode == 0, done.stderr
    assert hashlib.sha256(mask).hexdigest() in done.stdout


def test_a_bound_on_small_files_says_how_to_get_past_it(tmp_path, cli):
    path = tmp_path / "zeros.npy.zst"
    path.write_bytes(zstandard.compress(tc.dumps(np.zeros(1 << 22, np.uint8), "npy")))
    with pytest.raises(tc.Error, match=r"expanded_bytes limit allow; .* limits="):
        tc.load(path, limits={"expanded_bytes": 1000})
    assert "raise it with --limit" in cli("ls", path, "--limit", "expanded_bytes=1000", status=1).stderr
    assert not tc.load(path).any()
