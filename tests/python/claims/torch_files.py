"""Claims in PyTorch's files. The helpers give the opcodes of pickles."""

import struct

from claims.common import EXPANDED, HUGE, MIB, OVER_A_LIMIT, READERS, claim, u32, u64
from claims.numpy_files import zipped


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
