"""Loading PyTorch's files."""

from pathlib import Path

import safetensors.torch
import torch

import tensorcask as tc
from floors import read_floor
from harness import THREADS, Contest, row
from models import model_path


@row("load a torch.save file, CRC checked: whisper-tiny", need=3)
def load_torch(folder: Path) -> Contest:
    path = folder / "model.pt"
    torch.save(safetensors.torch.load_file(model_path("whisper-tiny")), path)
    return Contest(
        ours=lambda: tc.load(path, framework="torch", threads=THREADS),
        peers={"torch": lambda: torch.load(path, weights_only=True)},
        floor=lambda: read_floor(path),
    )
