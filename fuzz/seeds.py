"""Writes small files for the fuzz targets to start from, with the real libraries, into fuzz/corpus."""

import gzip
import io
import json
import lzma
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import hdf5_seeds
import metatensor
import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
import scipy.sparse
import torch
import torch.distributed.checkpoint as dcp
import webdataset.tenbin
import zarr_seeds
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat

HERE = Path(__file__).parent
FIXTURES = HERE.parent / "crates/tensorcask/tests/fixtures"
FIXTURE_TARGETS = {".cask": "cask", ".pt": "torch", ".pkl": "torch", ".gguf": "gguf", ".hpt": "hpt", ".ftz": "hpt"}
FIXTURE_TARGETS[".keras"] = "hdf5"
MATRIX = np.arange(6, dtype="f4").reshape(2, 3)


def distributed_checkpoints() -> Iterator[bytes]:
    """Each as the target `dcp` takes it."""
    state = {"model": {"w": torch.eye(2), "none": torch.ones(0)}, "groups": [{"betas": (0.9, torch.ones(1))}]}
    writers: list[dict[str, Any]] = [
        {},
        {"_extensions": [ZStandard()]},
        {"serialization_format": SerializationFormat.SAFETENSORS},
    ]
    for options in writers:
        with tempfile.TemporaryDirectory() as folder:
            dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, **options), no_dist=True)
            index = Path(folder, ".metadata").read_bytes()
            yield len(index).to_bytes(2, "little") + index + Path(folder, "__0_0.distcp").read_bytes()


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


def parquet_files() -> Iterator[bytes]:
    """Small ones, each with a few columns and one way to write them."""
    lists = {"a": MATRIX.tolist(), "b": [[[1], [2]]] * len(MATRIX)}
    flat = {"n": np.arange(9), "s": ["ab", "abc", ""] * 3}
    small = {"b": np.arange(9) > 3, "h": np.ones(9, "f2"), "i": np.arange(9, dtype="i1")}
    tensors = {"t": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 2), "f4"))}
    cases: list[tuple[dict[str, Any], dict[str, Any]]] = [
        (lists, {"use_dictionary": False, "write_page_index": True, "data_page_size": 1, "write_batch_size": 1}),
        (lists, {"data_page_version": "2.0", "row_group_size": 1, "write_page_checksum": True}),
        (tensors, {"use_dictionary": False, "use_byte_stream_split": True, "store_schema": True}),
        (flat, {"use_dictionary": False, "column_encoding": {"n": "DELTA_BINARY_PACKED", "s": "DELTA_BYTE_ARRAY"}}),
        (flat, {"use_dictionary": False, "column_encoding": {"s": "DELTA_LENGTH_BYTE_ARRAY"}}),
        (small, {"data_page_version": "2.0", "write_statistics": True}),
        *((flat, {"compression": codec}) for codec in ("none", "snappy", "gzip", "brotli", "lz4", "zstd")),
    ]
    for columns, options in cases:
        file, defaults = io.BytesIO(), {"compression": "none", "store_schema": False, "write_statistics": False}
        pq.write_table(pa.table(columns), file, **{**defaults, **options})
        yield file.getvalue()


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
    yield from (("dcp", checkpoint) for checkpoint in distributed_checkpoints())
    yield "ten", bytes(webdataset.tenbin.encode_buffer([MATRIX, MATRIX[0]]))
    for style in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        yield "tar", written(lambda file, style=style: tar(file, style))
    for start, codec in ((pa.ipc.new_file, None), (pa.ipc.new_file, "lz4"), (pa.ipc.new_stream, "zstd")):
        yield "arrow", written(lambda file, start=start, codec=codec: arrow(file, start, codec))
    yield "arrow", (FIXTURES / "sparse.tensor").read_bytes()
    for model in onnx_models():
        yield "onnx", model
    for file in parquet_files():
        yield "parquet", file
    labels = metatensor.Labels.range
    block = metatensor.TensorBlock(MATRIX.astype("f8"), labels("s", 2), [], labels("p", 3))
    yield "mts", bytes(metatensor.io.save_buffer(metatensor.TensorMap(labels("k", 1), [block])))
    shards = {"wids_version": 1, "shardlist": [{"url": "c", "nsamples": 1}], "datasets": [{"source_url": "index"}]}
    for index in ({"metadata": {"total_size": 1}, "weight_map": {"x": ["a", "b"]}}, {**shards, "datasets": []}, shards):
        yield "index", json.dumps(index).encode()
    yield from hdf5_seeds.seeds()
    yield from zarr_seeds.seeds()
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
