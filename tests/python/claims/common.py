"""The register of claims, and what builders of any format need."""

import gzip
import struct

import pytest
import zstandard

MIB, GIB, HUGE = 1 << 20, 1 << 30, 1 << 40
# The most that one tensor may expand to.
EXPANDED = 256 * MIB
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
