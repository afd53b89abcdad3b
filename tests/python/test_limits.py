"""A tiny file that claims something huge is refused within 1 GiB and 5 seconds, and an honest mask still loads."""

import hashlib
import os
import re
import subprocess

import numpy as np
import pytest
import zstandard

import tensorcask as tc
from claims.cask_files import cask, cask_tensor, constant_gibibytes
from claims.common import CLAIMS, MIB, gz
from claims.numpy_files import npy
from claims.torch_files import pickle_keys_that_collide

TINY = 100_000
# Seconds of CPU, KiB of address space, half KiB of a written file, and no core dump.
CAPS = 'ulimit -t 5; ulimit -v 1048576; ulimit -f 4194304; ulimit -c 0; exec "$@"'
COMMANDS = {
    "ls": "ls {0}",
    "hash": "ls --hash {0}",
    "show": "show {0}",
    "stats": "stats {0}",
    "verify": "verify {0}",
    "diff": "diff {0} {0}",
    # A compressed output reserves no room, so a claim that gets through cannot fill the disk.
    "convert": "convert --compress deflate {0} out.npz",
    "densify": "convert --dense --compress deflate {0} out.npz",
}


def capped(binary, folder, command, name, *more):
    """Returns the finished process. Two threads keep its address space the same on every machine."""
    words = ["sh", "-c", CAPS, "sh", binary, *COMMANDS[command].format(name).split(), *more, "--threads", "2"]
    env = {**os.environ, "TMPDIR": str(folder)}
    return subprocess.run(words, capture_output=True, cwd=folder, env=env, text=True, errors="replace", timeout=120)


@pytest.mark.parametrize(("build", "extension", "cause", "command"), CLAIMS)
def test_a_huge_claim_is_refused(binary, tmp_path, build, extension, cause, command):
    name, data = f"tiny.{extension}", build()
    assert len(data) < TINY
    (tmp_path / name).write_bytes(data)
    done = capped(binary, tmp_path, command, name)
    # `ls` reports an unreadable tensor in its row.
    said = done.stderr + done.stdout
    assert done.returncode == (2 if command == "diff" else 1), said[:1000]
    assert re.search(cause, said), said[:1000]


def axis_of_empty_items():
    return npy("|V0", (1 << 60,))


def empty_axis_beside_a_huge_one():
    return npy("<f4", (1 << 60, 0))


def records_of_many_empty_fields():
    inner = [("byte", "|u1"), *((f"f{number}", "|S0") for number in range(2500))]
    return npy([("rows", [("columns", inner, (200,))], (200,))], (2,), bytes(80_000))


@pytest.mark.parametrize("build", [axis_of_empty_items, empty_axis_beside_a_huge_one, records_of_many_empty_fields])
def test_what_takes_no_bytes_takes_no_time(binary, tmp_path, build):
    (tmp_path / "odd.npy.gz").write_bytes(gz(build()))
    for command in ["hash", "show", "stats", "verify", "diff"]:
        done = capped(binary, tmp_path, command, "odd.npy.gz")
        assert done.returncode == 0, done.stderr[:1000]


def test_keys_that_collide_take_linear_time(binary, tmp_path):
    (tmp_path / "odd.pt").write_bytes(pickle_keys_that_collide())
    assert capped(binary, tmp_path, "ls", "odd.pt").returncode == 0


def test_showing_huge_items_does_not_abort(binary, tmp_path):
    runs, data = constant_gibibytes(1)
    (tmp_path / "odd.cask").write_bytes(cask(cask_tensor(2048, runs, f"|V{MIB // 2}"), data))
    done = capped(binary, tmp_path, "show", "odd.cask", "--slice", ":1000")
    assert done.returncode in (0, 1), done.stderr[:1000]


@pytest.mark.parametrize("name", ["mask.npz", "mask.npy.gz", "mask.cask"])
def test_an_honest_mask_loads(binary, cli, tmp_path, name):
    mask = np.zeros((4096, 8192), bool)
    mask[100:103, 200:300] = True
    np.savez_compressed(tmp_path / "mask.npz", mask=mask)
    if name == "mask.npy.gz":
        (tmp_path / name).write_bytes(gz(npy("|b1", mask.shape, mask.tobytes())))
    elif name == "mask.cask":
        cli("convert", "mask.npz", name, "--compress", "auto")
    assert (tmp_path / name).stat().st_size * 1000 < mask.nbytes
    done = capped(binary, tmp_path, "hash", name)
    assert done.returncode == 0, done.stderr
    assert hashlib.sha256(mask).hexdigest() in done.stdout


def test_a_bound_on_small_files_says_how_to_get_past_it(tmp_path, cli):
    path = tmp_path / "zeros.npy.zst"
    path.write_bytes(zstandard.compress(tc.dumps(np.zeros(1 << 22, np.uint8), "npy")))
    with pytest.raises(tc.Error, match=r"expanded_bytes limit allow; .* limits="):
        tc.load(path, limits={"expanded_bytes": 1000})
    assert "raise it with --limit" in cli("ls", path, "--limit", "expanded_bytes=1000", status=1).stderr
    assert not tc.load(path).any()
