"""Reading and writing on a Dask cluster. Dask does the scheduling; every worker must reach the paths or URLs."""

from ._dask import convert, save

__all__ = ["convert", "save"]
