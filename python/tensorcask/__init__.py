"""Open any tensor file, read just the part you need, and write it as anything else.

>>> import numpy as np, tensorcask as tc
>>> tc.save("model.safetensors", {"weight": np.eye(3, dtype=np.float32)})
>>> tc.open("model.safetensors")["weight"][1, :2]
array([0., 1.], dtype=float32)
"""

import typing as _typing

from . import labelled
from ._archive import Archive
from ._arrow import from_arrow, to_arrow
from ._convert import convert
from ._dataset import Dataset, Samples, ShardWriter, samples
from ._errors import Error, LossWarning
from ._inspect import Deviation, Diff, Histogram, Plot, Stats, TensorDiff, diff, plot, stats
from ._lazy import LazyTensor, concatenate
from ._lazy_sparse import LazySparseTensor
from ._load_into import IncompatibleKeys, load_into
from ._native import __version__
from ._read import load, loads, open, verify
from ._save_async import save_async
from ._write import Writer, append, dumps, save, truncate
from .labelled import Labels, TensorBlock, TensorMap
from .labelled._operands import from_metatensor

if _typing.TYPE_CHECKING:
    from . import dask as dask
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        # Importing these takes seconds, and they may not be installed.
        if name in ("dask", "torch"):
            import importlib

            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Archive",
    "Dataset",
    "Deviation",
    "Diff",
    "Error",
    "Histogram",
    "IncompatibleKeys",
    "Labels",
    "LazySparseTensor",
    "LazyTensor",
    "LossWarning",
    "Plot",
    "Samples",
    "ShardWriter",
    "Stats",
    "TensorBlock",
    "TensorDiff",
    "TensorMap",
    "Writer",
    "__version__",
    "append",
    "concatenate",
    "convert",
    "diff",
    "dumps",
    "from_arrow",
    "from_metatensor",
    "labelled",
    "load",
    "load_into",
    "loads",
    "open",
    "plot",
    "samples",
    "save",
    "save_async",
    "stats",
    "to_arrow",
    "truncate",
    "verify",
]
