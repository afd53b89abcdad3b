"""Claims in .cask."""

from xxhash import xxh3_64_intdigest as checksum

from claims.common import GIB, HUGE, MIB, OVER_A_LIMIT, claim, u32, u64, zstd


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


def cask_grid(size, chunk, segments):
    grid = varint(chunk) + varint(len(segments)) + b"".join(segments)
    return b"\x0a" + blob(blob(b"uint8") + b"\x01" + varint(size) + b"\0\x02" + blob(grid))


def coded_segment(rows, block, page_lens):
    return b"\x01" + varint(rows) + varint(block) + varint(56) + b"".join(varint(n) + u64(0) for n in page_lens)


@claim("cask", "ends too early")
def cask_grid_without_pages():
    return cask(cask_grid(HUGE, 1, [coded_segment(HUGE, 1, [1024])]), bytes(20_000))


@claim("cask", "does not allow")
def cask_grid_block_size():
    return cask(cask_grid(HUGE, HUGE, [coded_segment(HUGE, HUGE, [2])]), bytes(14))


@claim("cask", "stored bytes hold")
def cask_grid_of_empty_blocks():
    return cask(cask_grid(GIB, MIB, [coded_segment(GIB, MIB, [0])]), bytes(1024 * 12))


@claim("cask", "two owners")
def cask_segments_that_overlap():
    return cask(cask_grid(1000 * GIB, MIB, [coded_segment(GIB, MIB, [2048])] * 1000), bytes(1024 * 14))


@claim("cask", "expanded_bytes limit", "hash stats convert")
def cask_ties_to_a_grid():
    return cask(
        cask_list([cask_grid(GIB, MIB, [coded_segment(GIB, MIB, [2048])])] + [b"\x0b\x00"] * 1000), bytes(1024 * 14)
    )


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
