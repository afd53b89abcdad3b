"""A reader of .cask files that follows docs/cask-format.md and docs/cask-codecs.md, and shares no code with tensorcask.

Only the standard algorithms that those pages name come from libraries.
"""

import io
import itertools
import re
import struct
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import lz4.block
import numpy as np
import zstandard
from pcodec import standalone
from xxhash import xxh3_64_intdigest as checksum


class Tensor(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]
    data: bytes
    dim_names: list[str] | None
    fill_value: bytes | None = None


def check(condition: bool, what: str) -> None:
    if not condition:
        raise ValueError(f"bad {what}")


class Cursor(io.BytesIO):
    def uint(self, size: int) -> int:
        return int.from_bytes(self.read(size), "little")

    def varint(self) -> int:
        byte = self.uint(1)
        return byte if byte < 0x80 else byte & 0x7F | self.varint() << 7

    def blob(self) -> bytes:
        return self.read(self.varint())

    def text(self) -> str:
        return self.blob().decode()

    def shape(self) -> tuple[int, ...]:
        return tuple(self.varint() for _ in range(self.varint()))

    def fields(self, *known: int) -> dict[int, "Cursor"]:
        found = {}
        while self.tell() < len(self.getvalue()):
            number = self.varint()
            check(number % 2 == 1 or number in known, "field")
            found[number] = Cursor(self.blob())
        return found

    def dtype(self) -> Any:
        """A name, or for a record its size and its members as (name, title, offset, dtype, shape)."""
        name = self.text()
        if name != "record":
            return name
        return self.varint(), [
            (self.text(), self.text() if self.uint(1) else None, self.varint(), self.dtype(), self.shape())
            for _ in range(self.varint())
        ]


def item_size(dtype: Any) -> int:
    """Of a dtype whose elements do not share bytes."""
    if isinstance(dtype, tuple):
        return int(dtype[0])
    if dtype[0] in "<|":
        return np.dtype(dtype).itemsize
    return 1 if dtype == "bool" else int(re.search(r"\d+", dtype)[0]) // 8


def boxes(array: Any, shape: Sequence[int]) -> list[Any]:
    """Views that tile the first axes of `array`, in row-major order."""
    sides = ([slice(at, at + n) for at in range(0, length, n)] for length, n in zip(array.shape, shape, strict=False))
    return [array[box] for box in itertools.product(*sides)]


class Reader:
    """Reads all of a file into `root` and `metadata`. `seen` names the codecs and transforms that it met,
    and `chunk_shapes` has that of each tensor with a grid."""

    def __init__(self, file: bytes) -> None:
        self.file = file
        self.tensors: list[Tensor] = []
        self.seen: set[str] = set()
        self.chunk_shapes: list[tuple[int, ...]] = []
        check(file[:16] == b"\x89CASK\r\n\x1a" + struct.pack("<Q", 1), "header")
        is_appended = any(file[16:56])
        anchor = file[16:56] if is_appended else file[-40:]
        end, offset, length, of_index, of_anchor = struct.unpack("<5Q", anchor)
        check(checksum(anchor[:32]) == of_anchor, "anchor")
        check(end <= len(file) if is_appended else end == len(file), "length")
        index = self.checked(offset, length, of_index)
        self.root, self.metadata = self.value(index), self.map(index)
        index.fields()

    def checked(self, offset: int, length: int, expected: int) -> Cursor:
        found = self.file[offset : offset + length]
        check(checksum(found) == expected, "checksum")
        return Cursor(found)

    def map(self, index: Cursor) -> dict[Any, Any]:
        return {self.value(index): self.value(index) for _ in range(index.varint())}

    def value(self, index: Cursor) -> Any:
        return [
            lambda: None,
            lambda: False,
            lambda: True,
            index.varint,
            lambda: -1 - index.varint(),
            lambda: struct.unpack("<d", index.read(8))[0],
            index.text,
            index.blob,
            lambda: [self.value(index) for _ in range(index.varint())],
            lambda: self.map(index),
            lambda: self.tensor(Cursor(index.blob())),
            lambda: self.tensors[index.varint()],
        ][index.uint(1)]()

    def tensor(self, body: Cursor) -> Tensor:
        dtype, shape = body.dtype(), body.shape()
        data = b"".join(self.run(body) for _ in range(body.varint()))
        fields = body.fields(2)
        if 2 in fields:
            data = self.grid(fields[2], shape, item_size(dtype))
        names = [fields[3].text() for _ in shape] if 3 in fields else None
        self.tensors.append(Tensor(dtype, shape, data, names, fields[11].read() if 11 in fields else None))
        return self.tensors[-1]

    def grid(self, body: Cursor, shape: tuple[int, ...], item: int) -> bytes:
        chunk_shape = tuple(body.varint() for _ in shape)
        self.chunk_shapes.append(chunk_shape)
        return b"".join(self.segment(body, shape, chunk_shape, item) for _ in range(body.varint()))

    def segment(self, body: Cursor, shape: tuple[int, ...], chunk_shape: tuple[int, ...], item: int) -> bytes:
        kind, rows = body.uint(1), body.varint()
        check(kind < 4, "kind of segment")
        is_coded, tables = kind & 1, None
        if kind & 2:
            chunk_shape, tables = (body.varint(), *chunk_shape[1:]), body.varint()
        block_shape, offset = [body.varint() for _ in shape], body.varint()
        elements = np.empty((rows, *shape[1:], item), np.uint8)
        blocks = [block for chunk in boxes(elements, chunk_shape) for block in boxes(chunk, block_shape)]
        for page in (blocks[first : first + 1024] for first in range(0, len(blocks), 1024)):
            end = offset + body.varint()
            table = self.checked(end if tables is None else tables, 12 * len(page), body.uint(8))
            for block in page:
                length = table.uint(4)
                data = self.chunks(is_coded, offset, [(block.size, length, table.uint(8))])
                block[...] = np.frombuffer(data, np.uint8).reshape(block.shape)
                offset += length
            if tables is None:
                offset += 12 * len(page)
            else:
                tables += 12 * len(page)
        return elements.tobytes()

    def run(self, body: Cursor) -> bytes:
        kind, offset, raw = body.uint(1), body.varint(), body.varint()
        check(kind < 2, "kind of run")
        stored, step = body.varint() if kind else raw, body.varint()
        if not step:
            return self.chunks(kind, offset, [(raw, stored, body.uint(8))])
        sizes = [min(step, raw - start) for start in range(0, raw, step)]
        table = self.checked(body.varint(), len(sizes) * (12 if kind else 8), body.uint(8))
        return self.chunks(kind, offset, [(size, table.uint(4) if kind else size, table.uint(8)) for size in sizes])

    def chunks(self, kind: int, offset: int, chunks: list[tuple[int, int, int]]) -> bytes:
        """Each is given by its raw size, its stored size and its checksum."""
        parts = []
        for size, length, expected in chunks:
            chunk = self.checked(offset, length, expected)
            parts.append(self.stream(chunk, size) if kind else chunk.read())
            check(len(parts[-1]) == size and not chunk.read(), "chunk")
            offset += length
        return b"".join(parts)

    def stream(self, chunk: Cursor, n: int) -> bytes:
        codec = ["stored", "constant", "zstd", "lz4", "deflate", "bits", "planes", "pco"][chunk.uint(1)]
        self.seen.add(codec)
        if codec == "stored":
            return chunk.read(n)
        if codec == "constant":
            return chunk.read(1) * n
        if codec == "bits":
            values, bits = chunk.read(2), self.stream(chunk, (n + 7) // 8)
            return bytes(values[bits[i // 8] >> i % 8 & 1] for i in range(n))
        if codec == "planes":
            return self.planes(chunk, n)
        payload = chunk.read(chunk.uint(4))
        if codec == "zstd":
            return zstandard.decompress(payload)
        if codec == "lz4":
            return lz4.block.decompress(payload, uncompressed_size=n)
        if codec == "deflate":
            return zlib.decompress(payload, -15)
        return standalone.simple_decompress(payload).tobytes()

    def planes(self, chunk: Cursor, n: int) -> bytes:
        transform, width = chunk.read(2)
        self.seen.add(["none", "rotate", *["differences"] * 6][transform])
        heads = [chunk.uint(width) for _ in range(transform - 1)]
        planes = [self.stream(chunk, n // width - len(heads)) for _ in range(width)]
        words = [int.from_bytes(word, "little") for word in zip(*planes, strict=True)]
        if transform == 1:
            low = 8 * width - 16
            words = [word % (1 << low) | word >> low + 1 << low | (word >> low & 1) << low + 15 for word in words]
        elif transform:
            words = [word >> 1 ^ -(word & 1) for word in words]
            for head in reversed(heads):
                words = list(itertools.accumulate([head, *words]))
        return b"".join((word % (1 << 8 * width)).to_bytes(width, "little") for word in words)
