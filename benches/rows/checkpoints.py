"""Loading PyTorch's files, and dequantizing GGUF."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch

import tensorcask as tc
from floors import read_floor
from harness import THREADS, Contest, row
from models import model_arrays, model_path


@row("load a torch.save file, CRC checked: whisper-tiny", need=3)
def load_torch(folder: Path) -> Contest:
    path = folder / "model.pt"
    torch.save(safetensors.torch.load_file(model_path("whisper-tiny")), path)
    return Contest(
        ours=lambda: tc.load(path, framework="torch", threads=THREADS),
        peers={"torch": lambda: torch.load(path, weights_only=True)},
        floor=lambda: read_floor(path),
    )


@row("dequantize a GGUF file to float32: whisper-tiny as q8_0 and q4_0", need=3)
def dequantize_gguf(folder: Path) -> Contest:
    import gguf

    # The package cannot make the K types, so these are the two common types that it can.
    kinds = [gguf.GGMLQuantizationType.Q4_0, gguf.GGMLQuantizationType.Q8_0]
    path = folder / "model.gguf"
    writer = gguf.GGUFWriter(path, "whisper")
    for name, array in model_arrays("whisper-tiny").items():
        if array.ndim == 2:
            kind = kinds["embed" in name]
            writer.add_tensor(name, gguf.quantize(array, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Contest(
        ours=lambda: tc.load(path, dtype=np.float32, threads=THREADS),
        peers={"gguf": lambda: {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader(path).tensors}},
    )
