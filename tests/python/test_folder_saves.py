"""Saves and appends to a folder that are killed, interrupted or out of space, on ordinary and on odd mounts."""

import contextlib
import errno
import itertools
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr

import tensorcask as tc
from test_failed_writes import NO_SUCH_STEP, allowed, interfere, run  # noqa: F401
from test_replacing import acl, mount, shim  # noqa: F401
from written import read

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def arrays(seed):
    return {"a": np.arange(seed, seed + 3), "g": {"b": np.full(1, seed)}}


def tree_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


def at_every_step(interfere, failure, command, folder="out", **options):  # noqa: F811
    """Runs the command over what is in `folder` now, with the failure at one step after the other."""
    shutil.copytree(folder, "before")
    for step in itertools.count():
        shutil.rmtree(folder)
        shutil.copytree("before", folder)
        done = run(interfere, failure, step, *command, **options)
        if done.returncode == NO_SUCH_STEP:
            assert step > 5
            return
        assert done.returncode in {"kill": [137], "interrupt": [0, 130], "full": [0, 1]}[failure], done.stderr
        yield done


def prepare(binary, format, *flags):
    """The command that changes out/x.zarr, and the contents before and after."""
    os.mkdir("out")
    tc.save("new.cask", arrays(2) | {"c": np.ones(1)})
    for path in "out/x.zarr", "x.zarr":
        tc.save(path, arrays(1), format=format, chunks=(2,))
        Path(path, "g/notes.txt").write_text("mine")
    command = [binary, "convert", "--format", format, "--chunks", 2, *flags, os.path.abspath("new.cask")]
    assert run(*command, "x.zarr").returncode == 0
    return [*command, os.path.abspath("out/x.zarr")], read("out/x.zarr"), read("x.zarr")


@pytest.mark.parametrize(
    ("format", "flags", "failure"),
    [
        ("zarr", [], "kill"),
        ("zarr", [], "full"),
        ("zarr2", [], "interrupt"),
        ("zarr", ["--append"], "kill"),
        ("zarr2", ["--append"], "full"),
    ],
    ids=str,
)
def test_a_failure_at_any_step_leaves_the_old_store_or_the_new(binary, interfere, format, flags, failure):  # noqa: F811
    command, old, new = prepare(binary, format, *flags)
    before = tree_in("out")
    for done in at_every_step(interfere, failure, command):
        found = read("out/x.zarr")
        assert found in allowed(done, old, new)
        theirs = zarr.open("out/x.zarr", mode="r")
        assert all(np.array_equal(theirs[name], lazy) for name, lazy in tc.open("out/x.zarr").items())
        assert Path("out/x.zarr/g/notes.txt").read_text() == "mine"
        if found == old and (failure == "interrupt" or (failure == "full" and not flags)):
            assert tree_in("out") == before
        if found == old:
            # The next one removes what a broken one has left.
            tc.convert("new.cask", "out/x.zarr", format=format, chunks=(2,), append=bool(flags), sync=False)
            assert (read("out/x.zarr"), os.listdir("out")) == (new, ["x.zarr"])


def test_without_an_exchange_the_next_writer_puts_the_old_store_back(binary, interfere):  # noqa: F811
    command, old, new = prepare(binary, "zarr", "--no-sync")
    was_missing = False
    for done in at_every_step(interfere, "kill", command, env=os.environ | {"NO_EXCHANGE": "1"}):
        was_missing |= not os.path.exists("out/x.zarr")
        tc.append("out/x.zarr", {})
        assert read("out/x.zarr") in allowed(done, old, new)
    assert was_missing


def test_a_folder_that_must_stay_itself_is_never_a_mixture(binary, interfere):  # noqa: F811
    command, old, new = prepare(binary, "zarr", "--no-sync")
    for _ in at_every_step(interfere, "kill", command, cwd="out/x.zarr"):
        with contextlib.suppress(OSError):
            assert read("out/x.zarr") in [old, new]
        tc.convert("new.cask", "out/x.zarr", chunks=(2,), sync=False)
        assert (read("out/x.zarr"), tree_in("out/x.zarr")) == (new, tree_in("x.zarr"))


def test_the_working_directory_stays_in_use():
    for seed in 1, 2:
        tc.save(".", arrays(seed), format="zarr")
    assert (sorted(os.listdir()), tc.load(".")["a"][0]) == (["a", "g", "zarr.json"], 2)


def test_permissions_carry_over():
    def access():
        paths = [Path("x.zarr"), *Path("x.zarr").rglob("*")]
        return {path: (path.stat().st_mode, {it: os.getxattr(path, it) for it in os.listxattr(path)}) for path in paths}

    tc.save("x.zarr", arrays(1))
    for path in access():
        path.chmod(0o750 if path.is_dir() else 0o640)
    os.chmod("x.zarr/g", 0o700)
    os.setxattr("x.zarr", "user.owner", b"team")
    os.setxattr("x.zarr/a/c/0", "system.posix_acl_access", acl(12345))
    # New files would take this from the folder.
    os.setxattr(".", "system.posix_acl_default", acl(1))
    expected = access()
    os.symlink("x.zarr", "link.zarr")
    tc.save("link.zarr/", arrays(2) | {"new": np.ones(1)})
    assert {path: access()[path] for path in expected} == expected and Path("link.zarr").is_symlink()
    assert access()[Path("x.zarr/new/c/0")] == (0o100640, {})


@pytest.mark.parametrize("failing", ["file_sync", "folder_sync"])
def test_the_old_store_stays_until_the_new_is_on_the_disk(mount, cli, failing):  # noqa: F811
    tc.save("x.zarr", arrays(1))
    tc.save("new.cask", arrays(2))
    mount(**{failing: errno.EIO})
    assert "Input/output error" in cli("convert", "new.cask", "x.zarr", status=1).stderr
    assert (sorted(os.listdir()), tc.load("x.zarr")["a"][0]) == (["new.cask", "x.zarr"], 1)
    mount(file_sync=errno.EINVAL, folder_sync=errno.EINVAL, flock=errno.ENOSYS)
    for flags in [], ["--append"], ["--direct"]:
        cli("convert", "new.cask", "x.zarr", *flags)
        assert tc.load("x.zarr")["a"][-1] == 4


def test_a_direct_save_spares_a_store_that_is_open():
    tc.save("x.zarr", arrays(1))
    with pytest.raises(ValueError, match="still open"):
        tc.save("x.zarr", tc.open("x.zarr")["a"], direct=True)


def test_two_writers_and_a_reader_at_once():
    whole = [tc.save("x.zarr", arrays(seed), chunks=(1,)) or read("x.zarr") for seed in (1, 2)]

    def write(seed):
        for _ in range(12):
            tc.save("x.zarr", arrays(seed), chunks=(1,), sync=False)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, seed) for seed in (1, 2)]
        while not all(writer.done() for writer in writers):
            try:
                assert read("x.zarr") in whole
            except OSError as error:
                assert "replaced" in str(error)
    assert [writer.result() for writer in writers] == [None, None]
    assert read("x.zarr") in whole and os.listdir() == ["x.zarr"]


def test_appenders_lose_no_rows_and_a_reader_sees_whole_appends(binary):
    tc.save("row.cask", {"a": np.ones(1), "b": np.ones(1)})
    script = "for _ in 1 2 3 4 5 6 7 8; do $0 convert row.cask x.zarr --append --chunks 3 --no-sync || exit; done"
    appenders = [subprocess.Popen(["sh", "-c", script, binary]) for _ in range(2)]
    while any(appender.poll() is None for appender in appenders):
        if os.path.exists("x.zarr"):
            loaded = tc.load("x.zarr")
            assert loaded["a"].tolist() == loaded["b"].tolist() and loaded["a"].all()
    assert ([appender.returncode for appender in appenders], len(tc.load("x.zarr")["a"])) == ([0, 0], 16)
