"""The load of safetensors again, where the machine helps less."""

import dataclasses
import os
from pathlib import Path

from harness import Contest, row
from models import model_path

from .safetensors_files import load_safetensors


@row("load gpt2 from safetensors with a cold page cache", need=1)
def load_cold(folder: Path) -> Contest:
    def evict() -> None:
        with model_path("gpt2").open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    return dataclasses.replace(load_safetensors(folder), before=evict)


@row("load gpt2 from safetensors without huge pages", need=1)
def load_small_pages(folder: Path) -> Contest:
    return dataclasses.replace(load_safetensors(folder), huge_pages=False)
