"""Heat spreads through a plate, and every step is kept. Kill it at any moment and run it again: it goes on.

python heat.py heat.cask
"""

import os
import sys

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import tensorcask as tc

STEPS = 1000
SIDE = 32
RATE = 0.2
# A real simulation keeps all that it needs for a restart only now and then.
RESTART_EVERY = 100
Field = NDArray[np.float32]


def advance(u: Field) -> Field:
    """One step of explicit diffusion, with the edges held cold."""
    after = u.copy()
    after[1:-1, 1:-1] += RATE * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return after


def create(path: str) -> None:
    """A hot square in the middle of the plate as step 0, with the coordinates."""
    u = np.zeros((1, SIDE, SIDE), np.float32)
    u[:, 12:20, 12:20] = 100
    x = np.linspace(0, 1, SIDE)
    tc.save(path, xr.Dataset({"u": (("time", "y", "x"), u, {"units": "K"})}, {"time": [0.0], "y": x, "x": x}))


def main(path: str) -> None:
    if not os.path.exists(path):
        create(path)
    last = len(tc.open(path)["time"]) - 1
    start = last - last % RESTART_EVERY
    tc.truncate(path, start + 1)
    u: Field = tc.open(path)["u"][start]
    print(f"going on from step {start}", flush=True)
    for step in range(start + 1, STEPS):
        u = advance(u)
        # Without a sync the file survives any kill, but not a loss of power.
        tc.append(path, {"u": u, "time": step * RATE}, stack=True, sync=False)
        if step % 50 == 0:
            print(f"step {step}: at most {u.max():.2f} K", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
