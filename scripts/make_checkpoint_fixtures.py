"""Writes the PyTorch and GGUF files of crates/tensorcask/tests/fixtures with the real libraries."""

import argparse
import pickle
from pathlib import Path

import gguf
import numpy as np
import torch
from torch import nn

FOLDER = Path(__file__).resolve().parents[1] / "crates/tensorcask/tests/fixtures"


def write_torch() -> None:
    base = torch.arange(6, dtype=torch.float32).reshape(2, 3)
    checkpoint = {
        "w": base,
        "t": base.t()[1:],
        "args": argparse.Namespace(lr=np.float32(0.5), history=np.arange(2, dtype=">i2")),
    }
    torch.save(checkpoint, FOLDER / "checkpoint.pt")
    torch.save(checkpoint, FOLDER / "legacy.pt", _use_new_zipfile_serialization=False)
    (FOLDER / "dumped.pkl").write_bytes(pickle.dumps(checkpoint, protocol=5))


def write_training() -> None:
    """Made here and not in the tests, since the first optimizer takes torch many seconds of imports."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 8), nn.Linear(8, 2)]
    model = nn.ModuleDict({"module": nn.Sequential(*layers)})
    optimizer = torch.optim.Adam(model.parameters())
    model["module"](torch.randn(2, 3, 4, 4)).sum().backward()
    optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 1}, FOLDER / "training.pt")
    torch.save(optimizer, FOLDER / "optimizer.pt")


def write_gguf() -> None:
    writer = gguf.GGUFWriter(FOLDER / "model.gguf", "toy")
    writer.add_array("tokens", ["a", "é"])
    kind = gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("q", gguf.quantize(np.arange(96, 128, dtype=np.float32)[None], kind), raw_dtype=kind)
    writer.add_tensor("w", np.arange(8, dtype=np.float32).reshape(2, 4))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write_torch()
    write_training()
    write_gguf()
