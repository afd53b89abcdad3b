"""Every kind of file that we write, cut at every place and flipped in every byte, against docs/reliability.md."""

import os
import re
from pathlib import Path

import pytest

import tensorcask as tc
import written
from written import files_in, read


class Shard(written.Kind):
    def save(self, seed):
        with tc.ShardWriter(self.path) as writer:
            writer.write_rows({"x": self.make(seed)})


KINDS = {
    **written.KINDS,
    ".tar.zst": Shard("x.tar.zst", written.one),
    ".gguf, split": written.Kind("x.gguf", written.several, {"max_shard_size": 80}),
    # Each column adds 300 bytes to the footer.
    ".parquet": written.Kind("x.parquet", lambda seed: {"a": written.one(seed)}),
}
pytestmark = [
    pytest.mark.usefixtures("in_tmp_path"),
    pytest.mark.parametrize("name", KINDS),
    pytest.mark.filterwarnings("error::tensorcask.LossWarning"),
]
PAGE = (Path(__file__).parents[2] / "docs/reliability.md").read_text()
TABLE = {name: cells for name, *cells in re.findall(r"(?m)^\| (\..*?) \| (.*?) \| (.*?) \|", PAGE)}
# So few bytes may be too few to tell the format from.
SHORTEST = 12


def test_a_cut_at_any_place(name):
    kind = KINDS[name]
    kind.save(1)
    whole, unnoticed = read(kind.path), []
    for path, data in files_in().items():
        for length in reversed(range(len(data))):
            os.truncate(path, length)
            try:
                if read(kind.path) != whole:
                    unnoticed.append(length)
            except tc.Error as error:
                assert error.kind == "truncated" or length < SHORTEST, (length, str(error))
        Path(path).write_bytes(data)
    assert bool(unnoticed) == ("unnoticed" in TABLE[name][0])
    assert len(unnoticed) < 3


def bits_of(data):
    """The lowest and the highest bit of each byte and one between, but only one of each byte deep within padding."""
    for at in range(len(data)):
        is_padding = data[max(at - 8, 0) : at + 9] == bytes(17)
        yield from ((at, bit) for bit in ([at % 8] if is_padding else [0, 1 + at % 6, 7]))


def stored_bytes(path):
    return [tensor.tobytes() for tensor in tc.open(path).values()]


def test_any_flipped_bit(name):
    kind = KINDS[name]
    kind.save(1)
    # Where only the values have a checksum, only they are compared.
    look = read if TABLE[name][1] != "an error; not a flipped name or dtype" else stored_bytes
    whole, unnoticed = look(kind.path), []
    assert tc.open(kind.path).has_checksums == (TABLE[name][1] != "unnoticed")
    for path, data in files_in().items():
        if path.endswith(".json"):
            # An index has no values, and no checksum.
            continue
        with open(path, "r+b", buffering=0) as file:
            for at, bit in bits_of(data):
                os.pwrite(file.fileno(), bytes([data[at] ^ 1 << bit]), at)
                try:
                    if look(kind.path) != whole:
                        unnoticed.append((at, bit))
                except (tc.Error, tc.LossWarning):
                    pass
                os.pwrite(file.fileno(), data[at : at + 1], at)
    assert bool(unnoticed) == (TABLE[name][1] == "unnoticed"), unnoticed[:20]
