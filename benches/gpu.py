"""Times loads to a GPU and saves from it, beside the peers and the bare link. It needs fastsafetensors too."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parent.parent / "python"))

import safetensors.torch
import torch
from fastsafetensors import fastsafe_open

import tensorcask as tc
from harness import assert_same
from models import model_path


def seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    path = Path(sys.argv[1]) if len(sys.argv) > 1 else model_path("gpt2")
    model = tc.load(path, "torch", device="cuda")
    assert_same({name: tensor.cpu() for name, tensor in model.items()}, safetensors.torch.load_file(path))
    size = sum(tensor.nbytes for tensor in model.values())
    pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    on_device = torch.empty_like(pinned, device="cuda")

    def with_fastsafetensors() -> object:
        with fastsafe_open([str(path)], nogds=True, device="cuda:0") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - it is no dict

    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "model.safetensors"
        calls: dict[str, Callable[[], object]] = {
            "the link, to the device": lambda: on_device.copy_(pinned, non_blocking=True),
            "tensorcask.load": lambda: tc.load(path, "torch", device="cuda"),
            "tensorcask.load_into": lambda: tc.load_into(path, model),
            "safetensors.load_file": lambda: safetensors.torch.load_file(path, device="cuda"),
            "fastsafetensors": with_fastsafetensors,
            "the link, from the device": lambda: pinned.copy_(on_device, non_blocking=True),
            "tensorcask.save": lambda: tc.save(out, model, sync=False),
            "safetensors.save_file": lambda: safetensors.torch.save_file(model, out),
        }
        for name, call in calls.items():
            print(f"{name:28}{size / seconds(call) / 1e9:6.1f} GB/s")


if __name__ == "__main__":
    main()
