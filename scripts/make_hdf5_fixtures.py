"""Writes the fixtures that come from libraries that the tests do not install: Keras and AnnData.

pip install keras torch anndata && python scripts/make_hdf5_fixtures.py
"""

import importlib
import os
from pathlib import Path

import numpy as np
import scipy.sparse

FOLDER = Path(__file__).resolve().parents[1] / "crates/tensorcask/tests/fixtures/hdf5"
MATRIX = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 0, 4]], np.float32)


def write_keras() -> None:
    os.environ["KERAS_BACKEND"] = "torch"
    keras = importlib.import_module("keras")
    layers = [keras.layers.Dense(4, use_bias=False), keras.layers.Dense(1, use_bias=False, dtype="bfloat16")]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.set_weights([MATRIX, MATRIX[2].reshape(4, 1)])
    model.save(FOLDER / "model.keras")


def write_anndata() -> None:
    anndata = importlib.import_module("anndata")
    data = anndata.AnnData(scipy.sparse.csr_matrix(MATRIX), layers={"counts": scipy.sparse.csc_matrix(MATRIX)})
    data.obs_names = ["first", "second", "größte"]
    data.write_h5ad(FOLDER / "cells.h5ad", compression="gzip")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    write_keras()
    write_anndata()
