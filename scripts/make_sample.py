"""Writes examples/sample.safetensors, a tiny made-up model, with the real safetensors library."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


def main() -> None:
    rng = np.random.default_rng(0)
    shapes: dict[str, tuple[int, ...]] = {"embedding.weight": (100, 16)}
    for layer in range(2):
        shapes |= {f"layers.{layer}.weight": (16, 16), f"layers.{layer}.bias": (16,)}
    weights = {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    save_file({**weights, "position_ids": np.arange(32)}, Path(__file__).parent.parent / "examples/sample.safetensors")


if __name__ == "__main__":
    main()
