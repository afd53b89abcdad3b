"""Claims in Parquet files, written in Thrift's compact protocol."""

from claims.common import GIB, HUGE, OVER_A_LIMIT, claim, repeated, u32, zstd
from claims.onnx_files import varint

INT64, BYTE_ARRAY, ZSTD = 2, 6, 6
DELTA_BINARY_PACKED, RLE_DICTIONARY = 5, 8


class Long(int):
    pass


def encode(value):
    """The type and the bytes of a value. A dict is a struct, by the ids of its fields."""
    if isinstance(value, int):
        return 6 if isinstance(value, Long) else 5, varint(2 * value)
    if isinstance(value, bytes):
        return 8, varint(len(value)) + value
    if isinstance(value, list):
        items = [encode(item) for item in value]
        return 9, bytes([0xF0 | (items[0][0] if items else 12)]) + varint(len(items)) + b"".join(it for _, it in items)
    fields = [(number, *encode(field)) for number, field in value.items()]
    return 12, b"".join(bytes([kind]) + varint(2 * number) + data for number, kind, data in fields) + b"\0"


def file_of(footer, data=b""):
    return b"PAR1" + data + footer + u32(len(footer)) + b"PAR1"


def page(body, count, encoding=0, decoded_len=None):
    return encode({1: 0, 2: decoded_len or len(body), 3: len(body), 5: {1: count, 2: encoding, 3: 3, 4: 3}})[1] + body


def table(pages, rows, physical=INT64, codec=0):
    size = Long(len(pages))
    chunk = {1: physical, 2: [0], 3: [b"x"], 4: codec, 5: Long(rows), 6: size, 7: size, 9: Long(4)}
    schema = [{4: b"schema", 5: 1}, {1: physical, 3: 0, 4: b"x", **({6: 0} if physical == BYTE_ARRAY else {})}]
    group = {1: [{2: Long(4), 3: chunk}], 2: size, 3: Long(rows)}
    return file_of(encode({1: 1, 2: schema, 3: Long(rows), 4: [group]})[1], pages)


@claim("parquet", "bad footer")
def parquet_row_groups():
    return file_of(b"\x15\x02\x39\xfc" + varint(2 * GIB - 1))


@claim("parquet", "nesting limit")
def parquet_nested_groups():
    return file_of(encode({1: 1, 2: [{3: 0, 4: b"g", 5: 1}] * 8000, 3: Long(0), 4: []})[1])


@claim("parquet", OVER_A_LIMIT)
def parquet_long_name_above_many_columns():
    schema = [{4: b"schema", 5: 1}, {3: 0, 4: b"n" * 50_000, 5: 4000}] + [{1: INT64, 3: 0, 4: b""}] * 4000
    return file_of(encode({1: 1, 2: schema, 3: Long(0), 4: []})[1])


@claim("parquet", OVER_A_LIMIT, "hash")
def parquet_rows():
    return table(page(bytes(8), 1), HUGE)


@claim("parquet", "do not fit each other", "hash")
def parquet_page_of_numbers():
    return table(page(zstd(bytes(8)), 1, decoded_len=2 * GIB - 1), 1, codec=ZSTD)


@claim("parquet", OVER_A_LIMIT, "hash")
def parquet_page_of_strings():
    return table(page(zstd(bytes(8)), 1, decoded_len=2 * GIB - 1), 1, BYTE_ARRAY, ZSTD)


@claim("parquet", "bad deltas", "hash")
def parquet_count_of_deltas():
    return table(page(varint(128) + varint(4) + varint(HUGE) + b"\0", 1, DELTA_BINARY_PACKED), 1)


@claim("parquet", OVER_A_LIMIT, "hash")
def parquet_one_long_string_many_times():
    word = u32(50_000) + b"x" * 50_000
    dictionary = encode({1: 2, 2: len(word), 3: len(word), 7: {1: 1, 2: 0}})[1] + word
    return table(dictionary + page(b"\0" + varint(2 * 10**6), 10**6, RLE_DICTIONARY), 10**6, BYTE_ARRAY)


@claim("parquet.zst", OVER_A_LIMIT)
def parquet_keys():
    count = 50_000_000
    head = b"\x15\x02\x49\xfc" + varint(count)
    return repeated(zstd, b"PAR1" + head, b"\x18\0\0", count, b"\0" + u32(len(head) + 3 * count + 1) + b"PAR1")
