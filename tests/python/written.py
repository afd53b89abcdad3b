"""Every kind of file that tensorcask writes, with small contents that suit it."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse

import tensorcask as tc


def one(seed):
    return np.arange(seed, seed + 12, dtype=np.float32).reshape(4, 3)


def several(seed):
    return {"a": one(seed), "b": np.arange(seed, seed + 4), "c": -one(seed)}


def samples(seed):
    return {"first/x.npy": one(seed), "second/x.npy": -one(seed)}


def sparse(seed):
    return scipy.sparse.csr_array(one(seed))


def tensor_map(seed):
    block = tc.TensorBlock(one(seed), tc.Labels.range("sample", 4), [], tc.Labels.range("property", 3))
    return tc.TensorMap(tc.Labels.single(), [block])


def compressible(seed):
    return {**several(seed), "ramp": np.arange(seed, seed + 300, dtype=np.int32)}


class Kind(NamedTuple):
    path: str
    make: object
    options: dict = {}  # noqa: RUF012

    @property
    def is_set(self):
        return "max_shard_size" in self.options

    @property
    def can_append(self):
        return not self.is_set and self.make not in (sparse, tensor_map)

    @property
    def flags(self):
        names = {"compression": "--compress", "max_shard_size": "--max-shard-size"}
        return [str(word) for key, value in self.options.items() for word in (names[key], value)]

    def save(self, seed, folder="."):
        tc.save(os.path.join(folder, self.path), self.make(seed), **self.options)


# By their names in docs/reliability.md.
KINDS = {
    ".npy": Kind("x.npy", one),
    ".npy.gz": Kind("x.npy.gz", one),
    ".npz": Kind("x.npz", several),
    ".npz, deflated": Kind("x.npz", several, {"compression": "deflate"}),
    ".npz, sparse": Kind("x.npz", sparse),
    ".safetensors": Kind("x.safetensors", several),
    ".safetensors, sharded": Kind("x.safetensors", several, {"max_shard_size": 48}),
    ".pt": Kind("x.pt", several),
    ".pt, sharded": Kind("x.pt", several, {"max_shard_size": 80}),
    ".gguf": Kind("x.gguf", several),
    ".tar": Kind("x.tar", samples),
    ".tar.gz": Kind("x.tar.gz", samples),
    ".ten": Kind("x.ten", several),
    ".arrow": Kind("x.arrow", several),
    ".arrows": Kind("x.arrows", several),
    ".parquet": Kind("x.parquet", several),
    ".tensor": Kind("x.tensor", several),
    ".mts": Kind("x.mts", tensor_map),
    ".hpt": Kind("x.hpt", several),
    ".hpt, gzip": Kind("x.hpt", several, {"compression": "gzip"}),
    ".ftz": Kind("x.ftz", several),
    ".h5": Kind("x.h5", several),
    ".h5, compressed": Kind("x.h5", several, {"compression": "auto"}),
    ".nc": Kind("x.nc", several),
    ".cask": Kind("x.cask", several),
    ".cask, compressed": Kind("x.cask", compressible, {"compression": "auto"}),
}


def read(path):
    """The contents, in a form that compares."""
    return tc.dumps(tc.load(path))


def files_in(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def restore(files, folder="."):
    """Makes the folder hold just these files."""
    for path in Path(folder).iterdir():
        path.unlink()
    for name, data in files.items():
        Path(folder, name).write_bytes(data)
