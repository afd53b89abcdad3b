"""Claims in Arrow's files."""

import json

import numpy as np
import pyarrow as pa

from claims.common import HUGE, OVER_A_LIMIT, claim, replaced, u32, u64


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
