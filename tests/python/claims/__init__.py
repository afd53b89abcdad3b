"""Builders of tiny files that claim something huge. Importing a module registers its claims."""

from claims import (  # noqa: F401
    arrow_files,
    cask_files,
    flat_files,
    hdf5_files,
    hpt_files,
    numpy_files,
    onnx_files,
    parquet_files,
    tar_files,
    torch_files,
    wrappers,
)
