"""SciPy's and torch's sparse tensors as the tagged dicts that files hold, and back. docs/sparse.md has the keys."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _errors, _native

Parts = dict[str, Any]


def from_scipy(matrix: Any) -> Parts:
    """The parts share the memory of `matrix`, except for the coordinates of COO. LIL and DOK become CSR or COO."""
    import scipy.sparse

    is_matrix = not isinstance(matrix, scipy.sparse.sparray)
    if matrix.format in ("lil", "dok"):
        matrix = matrix.tocsr() if matrix.ndim == 2 else matrix.tocoo()
    parts = {"layout": matrix.format, "shape": [int(length) for length in matrix.shape], "is_matrix": is_matrix}
    if matrix.format == "coo":
        return {**parts, "indices": np.stack(matrix.coords), "values": matrix.data}
    if matrix.format == "dia":
        return {**parts, "indices": matrix.offsets, "values": matrix.data}
    return {**parts, "indptr": matrix.indptr, "indices": matrix.indices, "values": matrix.data}


def from_torch(tensor: Any) -> Parts:
    tensor = tensor.detach()
    layout = str(tensor.layout).removeprefix("torch.sparse_")
    parts = {"layout": layout, "shape": list(tensor.shape)}
    if layout == "coo":
        return {**parts, "indices": tensor._indices(), "values": tensor._values()}
    if layout in ("csr", "bsr"):
        return {**parts, "indptr": tensor.crow_indices(), "indices": tensor.col_indices(), "values": tensor.values()}
    return {**parts, "indptr": tensor.ccol_indices(), "indices": tensor.row_indices(), "values": tensor.values()}


def to_scipy(parts: Parts) -> Any:
    try:
        import scipy.sparse
    except ImportError:
        raise _errors.TypeError('a sparse tensor needs SciPy; install it, or pass framework="torch"') from None
    parts = _native.sparse_parts(parts, for_scipy=True)
    layout, values, indices = parts["layout"], parts["values"], parts["indices"]
    kind = getattr(scipy.sparse, f"{layout}_{'matrix' if parts.get('is_matrix') else 'array'}")
    arrays = (values, indices, parts["indptr"]) if "indptr" in parts else (values, indices)
    try:
        return kind((values, tuple(indices)) if layout == "coo" else arrays, shape=tuple(parts["shape"]))
    except (ValueError, TypeError) as error:
        raise _errors.ValueError(f"SciPy refuses the sparse tensor: {error}") from None


def to_torch(parts: Parts, wrap: Callable[[Any], Any]) -> Any:
    """In the same layout if torch has it and takes the indices, which it wants sorted; and else as COO."""
    import torch

    layout, shape = parts["layout"], parts["shape"]
    if layout in ("csr", "csc", "bsr", "bsc"):
        _native.sparse_parts(parts)
        index = np.int32 if parts["indptr"].dtype == parts["indices"].dtype == np.int32 else np.int64
        indptr, indices = (wrap(parts[key].astype(index, copy=False)) for key in ("indptr", "indices"))
        values, kind = wrap(parts["values"]), getattr(torch, f"sparse_{layout}")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse .* tensor support is in beta")
            try:
                return torch.sparse_compressed_tensor(
                    indptr, indices, values, shape, layout=kind, check_invariants=True
                )
            except RuntimeError:
                pass
    parts = _native.sparse_parts(parts, as_coo=layout != "coo")
    indices = wrap(parts["indices"].astype(np.int64, copy=False))
    return torch.sparse_coo_tensor(indices, wrap(parts["values"]), shape, check_invariants=False)
