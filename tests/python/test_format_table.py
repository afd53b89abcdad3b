"""Each cell of the table in docs/formats.md is what a save in that format does."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
PAGE = (Path(__file__).parents[2] / "docs/formats.md").read_text()
HEAD, _, *LINES = ([cell.strip() for cell in line.split("|")[1:-1]] for line in PAGE.split("\n\n")[2].splitlines())
ROWS = {name: dict(zip(HEAD, line, strict=True)) for line in LINES for name in re.findall(r"`(\w+)`", line[1])}
READ_ONLY = re.findall(r"\(`(\w+)`\)", PAGE)
ARRAY = np.ones((4, 6), np.float32)


def contents(format, array=ARRAY, name="x"):
    if format == "mts":
        block = tc.TensorBlock(array, tc.Labels.range("row", 4), [], tc.Labels.range("column", 6))
        return tc.TensorMap(tc.Labels("key", [[0]]), [block])
    return {f"{name}/x.npy" if format == "tar" else name: array}


def saved(path, format, obj, **options):
    """The open file, or None if it is refused."""
    try:
        tc.save(path, obj, format=format, **options)
    except tc.Error:
        return None
    return tc.open(path)


def test_every_format_is_listed():
    with pytest.raises(tc.Error, match="unknown format") as error:
        tc.save("x", {}, format="?")
    assert set(str(error.value).split("there are ")[1].split(", ")) == {*ROWS, *READ_ONLY}
    for format in READ_ONLY:
        with pytest.raises(tc.Error, match="read but not written"):
            tc.save("x", {"x": ARRAY}, format=format)


@pytest.mark.parametrize("format", ROWS)
def test_a_row(format):
    row, plain = ROWS[format], contents(format)
    for extension in row["extension"].split():
        tc.save(f"x{extension}", plain)
        assert tc.open(f"x{extension}").format in ("hpt" if format == "ftz" else row["name"])

    def holds(path, obj=plain, **options):
        return "" if saved(path, format, obj, **options) is None else "yes"

    def has_checksums(path, **options):
        file = saved(path, format, plain, **options)
        return file is not None and file.has_checksums

    sparse = scipy.sparse.csr_array(ARRAY)
    nested = holds("nested", {"a": {"b": ARRAY}}) and tc.load("nested")
    checksums = {
        "yes": has_checksums("plain"),
        "if compressed": has_checksums("auto", compression="auto"),
        "with gzip": has_checksums("gzip", compression="gzip"),
    }
    found = {
        "nesting": "yes" if isinstance(nested, dict) and list(nested) == ["a"] else "",
        "bfloat16": holds("bfloat16", contents(format, ARRAY.astype(ml_dtypes.bfloat16))),
        "sparse": holds("sparse", {"x": sparse, "y": ARRAY}) or (holds("alone", {"x": sparse}) and "alone"),
        "metadata": holds("metadata", metadata={"by": "me"}),
        "attributes": holds("attributes", attributes={next(iter(tc.open("plain"))): {"units": "K"}}),
        "dimension names": holds("names", dim_names=("row", "column")),
        "chunks": holds("chunks", chunks=(2, 3)),
        "shards": holds("shards", max_shard_size="1GB"),
        "compression": holds("compressed", compression="auto"),
        "checksums": next((cell for cell, has in checksums.items() if has), ""),
    }
    assert found == {column: row[column] for column in HEAD[3:]}
