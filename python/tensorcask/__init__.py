"""Open any tensor file, read just the part you need, and write it as anything else.

>>> import numpy as np, tensorcask as tc
>>> tc.save("model.safetensors", {"weight": np.eye(3, dtype=np.float32)})
>>> tc.open("model.safetensors")["weight"][1, :2]
array([0., 1.], dtype=float32)
"""

from typing import TYPE_CHECKING

from . import labelled
from ._arrow import from_arrow, to_arrow
from ._convert import convert
from ._dataset import Dataset, ShardWriter, samples
from ._file import File
from ._lazy import LazyTensor
from ._native import __version__
from ._questions import Deviation, Diff, Histogram, Plot, Stats, TensorDiff, diff, plot, stats
from ._read import load, loads, open, verify
from ._write import Writer, append, dumps, save
from .errors import Error, LossWarning
from .labelled import Labels, TensorBlock, TensorMap, from_metatensor

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        # Importing torch takes seconds, and it may not be installed.
        if name == "torch":
            import importlib

            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Dataset",
    "Deviation",
    "Diff",
    "Error",
    "File",
    "Histogram",
    "Labels",
    "LazyTensor",
    "LossWarning",
    "Plot",
    "ShardWriter",
    "Stats",
    "TensorBlock",
    "TensorDiff",
    "TensorMap",
    "Writer",
    "__version__",
    "append",
    "convert",
    "diff",
    "dumps",
    "from_arrow",
    "from_metatensor",
    "labelled",
    "load",
    "loads",
    "open",
    "plot",
    "samples",
    "save",
    "stats",
    "to_arrow",
    "verify",
]
