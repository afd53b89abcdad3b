"""The simulation in C++ is killed and restarted, and xarray reads what it has written."""

import itertools
import signal
import subprocess

import numpy as np
import xarray as xr

from conftest import ROOT


def test_it_goes_on_after_a_kill(package, tmp_path):
    (program,) = package.build(ROOT / "examples/simulation/heat.cpp", tmp_path, "-std=c++17")
    path = tmp_path / "heat.cask"
    with subprocess.Popen([program, path], stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("step 250:"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    start = int(package.run(program, path).splitlines()[0].removeprefix("going on from step "))
    assert start in range(200, 1000, 100)

    expected = np.zeros((1000, 32, 32))
    expected[:, 12:20, 12:20] = 100
    for u, after in itertools.pairwise(expected):
        after[1:-1, 1:-1] = u[1:-1, 1:-1] + 0.2 * (np.diff(u, 2, axis=0)[:, 1:-1] + np.diff(u, 2, axis=1)[1:-1])
    x = np.linspace(0, 1, 32)
    run = xr.open_dataset(path, engine="tensorcask")
    whole = xr.Dataset({"u": (("time", "y", "x"), expected)}, {"time": np.arange(1000) * 0.2, "y": x, "x": x})
    xr.testing.assert_allclose(run, whole, atol=1e-4)
    assert (run.u.dtype, run.u.units) == (np.float32, "K")
