"""What a save keeps of the files that it replaces, and how it fares on mounts that lack locks or syncs."""

import errno
import fcntl
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import dask.array
import numpy as np
import pytest

import tensorcask as tc
import tensorcask.dask
import webdataset

pytestmark = pytest.mark.usefixtures("in_tmp_path")
WEIGHTS = {"a": np.ones(10), "b": np.ones(10)}
WAYS = {
    "one file": lambda: tc.save("model.safetensors", WEIGHTS),
    "shards": lambda: tc.save("model.safetensors", WEIGHTS, max_shard_size=80),
    "dask": lambda: tc.dask.save("model.safetensors", {"a": dask.array.ones(4, chunks=2)}),
    "dask's set": lambda: convert_on_workers("model.safetensors"),
}


def convert_on_workers(path):
    with tempfile.NamedTemporaryFile(suffix=".npz") as source:
        np.savez(source.name, **WEIGHTS)
        tc.dask.convert([source.name], path)


def acl(user):
    """As `setfacl -m u:USER:r` leaves it on a private file: the owner, that user, the group, the mask, and others."""
    entries = [(0x01, 6, -1), (0x02, 4, user), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def access():
    """The modes and extended attributes that the files have."""
    return {
        (it.stat().st_mode & 0o777, *((name, os.getxattr(it, name)) for name in sorted(os.listxattr(it))))
        for it in Path().iterdir()
    }


@pytest.mark.parametrize("after", WAYS)
@pytest.mark.parametrize("before", WAYS)
def test_permissions_carry_over(before, after):
    WAYS[before]()
    for file in Path().iterdir():
        file.chmod(0o600)
    # New files would take this from the folder.
    os.setxattr(".", "system.posix_acl_default", acl(1))
    WAYS[after]()
    assert access() == {(0o600,)}
    for file in Path().iterdir():
        os.setxattr(file, "system.posix_acl_access", acl(12345))
        os.setxattr(file, "user.owner", b"team")
    expected = access()
    WAYS[before]()
    assert access() == expected


def write_samples(label, count, **options):
    with tc.ShardWriter("s-%02d.tar", 1, **options) as writer:
        writer.write_rows({"cls": np.full(count, label)})


def labels():
    shards = sorted(str(path) for path in Path().glob("s-??.tar"))
    return [sample["cls"] for sample in webdataset.WebDataset(shards, shardshuffle=False).decode()]


def test_a_smaller_dataset_leaves_no_shard_of_the_larger():
    write_samples(0, 5)
    os.remove("s-03.tar")
    others = ["s-9.tar", "s-04.tar.bak", "t-04.tar"]
    for name in others:
        Path(name).touch()
    Path("s-00.tar").chmod(0o600)
    write_samples(1, 2)
    assert labels() == [1, 1]
    assert sorted(os.listdir()) == sorted(["s-00.tar", "s-01.tar", *others])


def test_a_writer_with_a_first_number_spares_the_shards_of_others():
    for first in 0, 3:
        write_samples(first, 3, first_shard=first, index=f"{first}.json")
    write_samples(1, 2, first_shard=0, index="0.json")
    assert labels() == [1, 1, 3, 3, 3]


@pytest.mark.parametrize("how", [tc.save, tc.append, lambda *given: tc.save(*given, direct=True)])
def test_a_blob_of_the_hubs_cache_stays_as_it_is(how):
    blob = Path("blobs", "0123456789abcdef" * 4)
    blob.parent.mkdir()
    tc.save(blob, {"x": np.zeros(1)}, format="cask")
    first, second = (Path("snapshots", commit, "model.cask") for commit in "12")
    for link in first, second:
        link.parent.mkdir(parents=True)
        link.symlink_to(f"../../{blob}")
    Path("mine.cask").symlink_to(first)
    how("mine.cask", {"x": np.ones(1)})
    assert (tc.load(first)["x"][-1], tc.load(second)["x"].tolist()) == (1, [0])
    assert Path("mine.cask").is_symlink()


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "odd_mount.so"
    source = Path(__file__).with_name("odd_mount.c")
    subprocess.run(["cc", "-Wall", "-Werror", "-shared", "-fPIC", source, "-o", library], check=True)
    return library


@pytest.fixture
def mount(shim, monkeypatch):
    """Makes calls fail in child processes, each with the given errno."""

    def apply(**calls):
        monkeypatch.setenv("LD_PRELOAD", str(shim))
        for name, code in calls.items():
            monkeypatch.setenv(f"FAILING_{name.upper()}", str(code))

    return apply


APPEND_TEN = """
import sys, numpy as np, tensorcask as tc
for row in range(10):
    tc.append(sys.argv[1], {"rows": np.array([10 * int(sys.argv[2]) + row])}, sync=False)
"""


@pytest.mark.parametrize(("name", "code"), [("log.npz", errno.ENOSYS), ("log.cask", errno.ENOLCK)])
def test_appenders_lose_no_rows_without_flock(mount, name, code):
    mount(flock=code)
    appenders = [subprocess.Popen([sys.executable, "-c", APPEND_TEN, name, str(number)]) for number in range(3)]
    assert [appender.wait(60) for appender in appenders] == [0, 0, 0]
    assert sorted(tc.load(name)["rows"].tolist()) == list(range(30))
    assert os.listdir() == [name]


def test_the_lock_file_of_a_killed_appender_is_taken_over(mount, cli):
    tc.save("log.npy", np.zeros(1))
    tc.save("more.npy", np.ones(1))
    mount(flock=errno.ENOSYS, file_sync=-1)
    cli("convert", "more.npy", "log.npy", "--append", status=-9)
    assert list(Path().glob(".tensorcask-*"))
    mount(file_sync=0)
    cli("convert", "more.npy", "log.npy", "--append")
    assert np.load("log.npy").tolist() == [0, 1]
    assert not list(Path().glob(".tensorcask-*"))


@pytest.mark.parametrize("name", ["log.npy", "log.cask", "log.npz"])
def test_a_mount_without_syncs_can_be_written(mount, cli, name):
    tc.save("more.npy", np.ones(1))
    mount(file_sync=errno.EINVAL, folder_sync=errno.EINVAL)
    for flags in [], [], ["--append"]:
        cli("convert", "more.npy", name, "--sync", *flags)
    assert next(iter(tc.open(name).values())).shape == (2,)


@pytest.mark.parametrize("failing", ["file_sync", "folder_sync"])
@pytest.mark.parametrize("flags", [[], ["--max-shard-size", "80"]], ids=["merging", "sharding"])
def test_old_files_stay_until_the_new_are_on_the_disk(mount, cli, failing, flags):
    tc.save("model.safetensors", {"old": np.ones(10), **WEIGHTS}, max_shard_size=None if flags else 80)
    tc.save("new.npz", WEIGHTS)
    before = sorted(os.listdir())
    mount(**{failing: errno.EIO})
    assert "Input/output error" in cli("convert", "new.npz", "model.safetensors", *flags, status=1).stderr
    assert (sorted(os.listdir()), "old" in tc.open("model.safetensors")) == (before, True)


def test_a_folders_failed_sync_is_reported(mount, cli):
    tc.save("in.npy", np.ones(1))
    mount(folder_sync=errno.EIO)
    assert "may not be on the disk" in cli("convert", "in.npy", "out.npy", "--sync", status=1).stderr


def test_a_users_own_lock_on_the_folder_does_not_block():
    folder = os.open(".", os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    tc.append("log.npy", np.ones(1))
    for way in WAYS.values():
        way()
    os.close(folder)
    assert tc.load("model.safetensors").keys() == WEIGHTS.keys()
