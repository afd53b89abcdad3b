"""The simulations in examples/simulation are killed and restarted, and xarray reads what they have written."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import xarray as xr

import tensorcask as tc

EXAMPLES = Path(__file__).parents[2] / "examples/simulation"


def kill_and_restart(command, path):
    """Kills the command once it has printed step 250, and runs it again to its end."""
    options = {"text": True, "env": os.environ | {"PYTHONPATH": str(Path(tc.__file__).parents[1])}}
    with subprocess.Popen([*command, path], stdout=subprocess.PIPE, **options) as process:
        next(line for line in process.stdout if line.startswith("step 250:"))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    last = len(tc.open(path)["time"]) - 1
    assert 250 <= last < 999
    printed = subprocess.run([*command, path], capture_output=True, check=True, timeout=300, **options).stdout
    assert printed.startswith(f"going on from step {last // 100 * 100}\n")


def assert_is_one_whole_run(path):
    run = xr.open_dataset(path, engine="tensorcask")
    assert (run.u.dims, run.u.shape, run.u.units) == (("time", "y", "x"), (1000, 32, 32), "K")
    np.testing.assert_allclose(run.time, np.arange(1000) * 0.2)
    np.testing.assert_allclose(run.x, np.linspace(0, 1, 32))
    # Each step follows from the one before, also across the restart.
    u = run.u.values.astype(np.float64)
    flow = np.diff(u, 2, axis=1)[:, :, 1:-1] + np.diff(u, 2, axis=2)[:, 1:-1]
    np.testing.assert_allclose(np.diff(u, axis=0)[:, 1:-1, 1:-1], 0.2 * flow[:-1], atol=1e-4)
    assert u[0].max() == 100 > u[-1].max() > 0


def test_python(tmp_path):
    kill_and_restart([sys.executable, EXAMPLES / "heat.py"], tmp_path / "heat.cask")
    assert_is_one_whole_run(tmp_path / "heat.cask")


def test_rust(tmp_path):
    # These are the flags of `cargo test`, which has built it already.
    build = [
        "cargo",
        "build",
        "--locked",
        "--workspace",
        "--all-features",
        "--example",
        "heat",
        "--message-format=json",
    ]
    messages = subprocess.run(build, cwd=EXAMPLES, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    (program,) = filter(None, (json.loads(message).get("executable") for message in messages))
    kill_and_restart([program], tmp_path / "heat.cask")
    assert_is_one_whole_run(tmp_path / "heat.cask")
