"""PyTorch's files and distributed checkpoints, and loading and saving in a training loop."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict_saver import async_save, save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

import tensorcask as tc
from floors import copy_floor, read_floor, read_into_floor
from harness import THREADS, Contest, assert_same, row
from models import model_path

RANKS = 2


@row("load a torch.save file, CRC checked: whisper-tiny", need=3)
def load_torch(folder: Path) -> Contest:
    path = folder / "model.pt"
    torch.save(safetensors.torch.load_file(model_path("whisper-tiny")), path)
    return Contest(
        ours=lambda: tc.load(path, framework="torch", threads=THREADS),
        peers={"torch": lambda: torch.load(path, weights_only=True)},
        floor=lambda: read_floor(path),
    )


def _save_as_rank(rank: int, folder: Path) -> None:
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    weights = safetensors.torch.load_file(model_path("whisper-tiny"))
    shards = {name: distribute_tensor(weight, mesh, [Shard(0)]) for name, weight in weights.items()}
    save(shards, checkpoint_id=folder / "checkpoint")
    torch.distributed.destroy_process_group()


@row("merge a distributed checkpoint of 2 ranks into one file, CRC checked: whisper-tiny", need=3)
def merge_dcp(folder: Path) -> Contest:
    torch.multiprocessing.start_processes(_save_as_rank, (folder,), RANKS)
    checkpoint, size = folder / "checkpoint", model_path("whisper-tiny").stat().st_size
    payload = bytes(size)
    return Contest(
        ours=lambda path: tc.convert(checkpoint, path, format="safetensors", threads=THREADS),
        peers={"torch": lambda path: dcp_to_torch_save(checkpoint, path)},
        floor=lambda path: path.write_bytes(payload),
        writes=".out",
        check=lambda ours, theirs: assert_same(safetensors.torch.load_file(ours), torch.load(theirs)),
    )


def _module_like(weights: dict[str, torch.Tensor]) -> torch.nn.Module:
    """Nested modules whose state dict has these names and shapes, and ones for values."""
    root = torch.nn.Module()
    for name, weight in weights.items():
        *path, own_name = name.split(".")
        module = root
        for part in path:
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = getattr(module, part)
        module.register_parameter(own_name, torch.nn.Parameter(torch.ones_like(weight)))
    return root


@row("load safetensors into a module that exists: whisper-tiny", need=3)
def load_into(_: Path) -> Contest:
    path = model_path("whisper-tiny")
    ours, theirs = (_module_like(safetensors.torch.load_file(path)) for _ in range(2))
    memory = torch.ones(path.stat().st_size, dtype=torch.uint8).numpy()
    return Contest(
        ours=lambda: tc.load_into(path, ours, threads=THREADS),
        peers={"safetensors": lambda: theirs.load_state_dict(safetensors.torch.load_file(path))},
        floor=lambda: read_into_floor(path, memory),
        check=lambda *_: assert_same(ours.state_dict(), theirs.state_dict()),
    )


@row("the pause that a save in the background makes: whisper-tiny", need=1)
def save_async(folder: Path) -> Contest:
    state = {name: weight.clone() for name, weight in safetensors.torch.load_file(model_path("whisper-tiny")).items()}
    flat = np.ones(sum(weight.nbytes for weight in state.values()), np.uint8)
    path, saves = folder / "out.safetensors", list[Any]()

    def wait() -> None:
        while saves:
            saves.pop().result()

    def check(*_: object) -> None:
        wait()
        assert_same(safetensors.torch.load_file(path), state)

    return Contest(
        ours=lambda: saves.append(tc.save_async(path, state, sync=False, threads=THREADS)),
        peers={"torch": lambda: saves.append(async_save(state, checkpoint_id=folder / "theirs", no_dist=True))},
        floor=lambda: copy_floor(flat),
        check=check,
        before=wait,
    )
