"""Writes small files for the fuzz targets to start from, with the real libraries, into fuzz/corpus."""

import gzip
import io
import json
import lzma
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import hdf5_seeds
import metatensor
import numpy as np
import onnx
import pyarrow as pa
import safetensors.numpy
import scipy.sparse
import torch
import webdataset.tenbin

HERE = Path(__file__).parent
FIXTURES = HERE.parent / "crates/tensorcask/tests/fixtures"
FIXTURE_TARGETS = {".cask": "cask", ".pt": "torch", ".pkl": "torch", ".gguf": "gguf", ".hpt": "hpt", ".ftz": "hpt"}
FIXTURE_TARGETS[".keras"] = "hdf5"
MATRIX = np.arange(6, dtype="f4").reshape(2, 3)


def written(write: Callable[[io.BytesIO], Any]) -> bytes:
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def npy(array: Any) -> bytes:
    return written(lambda file: np.save(file, array))


def tar(file: io.BytesIO, style: int) -> None:
    members = {
        "a.x.npy": npy(MATRIX),
        "a.cls": b"3",
        f"{'b' * 100}.json": b'{"k": [1]}',
        "c.txt.gz": gzip.compress(b""),
    }
    with tarfile.open(fileobj=file, mode="w", format=style) as shard:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            shard.addfile(member, io.BytesIO(contents))


def arrow(file: io.BytesIO, start: Any, compression: str | None) -> None:
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX), "n": [1, 2], "s": ["a", None]})
    with start(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table, max_chunksize=1)


def onnx_models() -> Iterator[bytes]:
    helper, array = onnx.helper, onnx.numpy_helper.from_array
    typed = [helper.make_tensor(f"t{kind}", kind, [3], [1, 0, 1]) for kind in (1, 7, 9, 10, 22, 25, 27)]
    sparse = helper.make_sparse_tensor(array(MATRIX[0], "s"), array(np.arange(3)), [2, 4])
    inner = helper.make_graph([], "g", [], [], [array(MATRIX, "w"), array(np.array(["é", ""]), "text")])
    nodes = [helper.make_node("If", [], ["y"], then_branch=inner, else_branch=inner)]
    nodes += [helper.make_node("Constant", [], ["c"], value_ints=[1, -1])]
    for graph in (
        helper.make_graph([], "g", [], [], typed),
        helper.make_graph(nodes, "g", [], [], sparse_initializer=[sparse]),
    ):
        yield helper.make_model(graph).SerializeToString()


def seeds() -> Iterator[tuple[str, bytes]]:
    record = np.zeros(2, dtype=[("a", ">i2", (2,)), ("b", [("c", "U2"), ("d", "M8[s]")])])
    for file in (npy(MATRIX.T), npy(record), gzip.compress(npy(MATRIX)), lzma.compress(npy(MATRIX))):
        yield "npy", file
    yield "npz", written(lambda file: np.savez(file, a=MATRIX, b=record))
    yield "npz", written(lambda file: np.savez_compressed(file, a=MATRIX))
    for kind in ("csr", "coo", "bsr", "dia"):
        matrix = scipy.sparse.csr_array(MATRIX).asformat(kind)
        yield "npz", written(lambda file, matrix=matrix: scipy.sparse.save_npz(file, matrix, compressed=False))
    yield "safetensors", safetensors.numpy.save({"a": MATRIX, "b": np.ones((), "?")}, {"k": "v"})
    yield "torch", written(lambda file: torch.save({"a": torch.eye(2).to_sparse(), "b": MATRIX}, file))
    yield "ten", bytes(webdataset.tenbin.encode_buffer([MATRIX, MATRIX[0]]))
    for style in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        yield "tar", written(lambda file, style=style: tar(file, style))
    for start, codec in ((pa.ipc.new_file, None), (pa.ipc.new_file, "lz4"), (pa.ipc.new_stream, "zstd")):
        yield "arrow", written(lambda file, start=start, codec=codec: arrow(file, start, codec))
    yield "arrow", (FIXTURES / "sparse.tensor").read_bytes()
    for model in onnx_models():
        yield "onnx", model
    labels = metatensor.Labels.range
    block = metatensor.TensorBlock(MATRIX.astype("f8"), labels("s", 2), [], labels("p", 3))
    yield "mts", bytes(metatensor.io.save_buffer(metatensor.TensorMap(labels("k", 1), [block])))
    shards = {"wids_version": 1, "shardlist": [{"url": "c", "nsamples": 1}], "datasets": [{"source_url": "index"}]}
    for index in ({"metadata": {"total_size": 1}, "weight_map": {"x": ["a", "b"]}}, {**shards, "datasets": []}, shards):
        yield "index", json.dumps(index).encode()
    yield from hdf5_seeds.seeds()
    weights = np.random.default_rng(0).normal(size=3000).astype("f4").tobytes()
    for raw in (b"abc" * 99, weights[:400], weights):
        yield "inflate", zlib.compress(raw, wbits=-15)
    for text in ("1:,...,::-2", "<M8[ns]", "bf16", "zstd:3", "a-{00..09}::{x,y}", "s-%03d", "*[!a-c]?"):
        yield "text", text.encode()


def place(target: str, name: str) -> Path:
    (HERE / "corpus" / target).mkdir(parents=True, exist_ok=True)
    return HERE / "corpus" / target / name


for number, (target, contents) in enumerate(seeds()):
    place(target, f"seed-{number}").write_bytes(contents)
for fixture in FIXTURES.rglob("*"):
    if fixture.suffix in FIXTURE_TARGETS:
        shutil.copy(fixture, place(FIXTURE_TARGETS[fixture.suffix], fixture.name))
