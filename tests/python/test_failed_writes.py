"""Writers that are killed, interrupted or out of space, and files that change under a reader, in every format."""

import itertools
import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensorcask as tc
from written import KINDS, files_in, one, read, restore

every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
every_failure = pytest.mark.parametrize("failure", ["kill", "interrupt", "full"])
WRITES = {f"save {name}": (kind, []) for name, kind in KINDS.items()}
WRITES |= {f"append {name}": (kind, ["--append"]) for name, kind in KINDS.items() if kind.can_append}
every_write = pytest.mark.parametrize(("kind", "flags"), WRITES.values(), ids=WRITES)
NO_SUCH_STEP = 99
# What a broken append to an .npy file has left behind.
pytestmark = pytest.mark.filterwarnings("ignore:the last .* bytes belong to no array")


@pytest.fixture(autouse=True)
def in_a_folder_below_the_inputs(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")


@pytest.fixture(scope="session")
def interfere(tmp_path_factory):
    program = tmp_path_factory.mktemp("interfere") / "interfere"
    subprocess.run(["cc", "-Wall", "-Werror", Path(__file__).with_name("interfere.c"), "-o", program], check=True)
    return program


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=60, **options)


def at_every_step(interfere, failure, command, before):
    """Runs the command over the files `before`, with the failure at one step after the other."""
    for step in itertools.count():
        restore(before)
        done = run(interfere, failure, step, *command)
        if done.returncode == NO_SUCH_STEP:
            assert step > 1
            return
        assert done.returncode in {"kill": [137], "interrupt": [0, 130], "full": [0, 1]}[failure], done.stderr
        yield done


def allowed(done, old, new):
    """What the file may hold, by what the command has said."""
    if done.returncode == 1:
        assert "No space left" in done.stderr
        return [new] if "the change was made" in done.stderr else [old]
    return [new] if done.returncode == 0 else [old, new]


def prepare(binary, kind, flags):
    """The command that changes the file, the files before it, and the contents before and after."""
    tc.save("../x.cask", kind.make(2))
    kind.save(1)
    command = [binary, "convert", "../x.cask", kind.path, *kind.flags, *flags]
    before, old = files_in(), read(kind.path)
    assert run(*command).returncode == 0
    assert read(kind.path) != old
    return command, before, old, read(kind.path)


@every_failure
@every_write
def test_a_failure_at_any_step_leaves_the_old_contents_or_the_new(binary, interfere, kind, flags, failure):
    command, before, old, new = prepare(binary, kind, flags)
    for done in at_every_step(interfere, failure, command, before):
        found = read(kind.path)
        assert found in allowed(done, old, new)
        if failure == "interrupt" or done.returncode == 1:
            assert sorted(os.listdir()) == sorted(before)
        if flags and found == old:
            # What a broken append has left behind does not get into the next one.
            assert run(*command).returncode == 0
            assert read(kind.path) == new


@pytest.mark.parametrize("failure", ["kill", "full"])
@pytest.mark.parametrize("path", ["run.cask", "grid.cask", "run.npy", "run.npz"])
@pytest.mark.parametrize("truncates", [False, True])
def test_a_failure_leaves_the_old_steps_or_the_new(binary, interfere, path, truncates, failure):
    # Enough for a .cask file to have a table that grows in its room.
    steps = np.random.default_rng(0).integers(0, 9, (13, 100), np.int32)
    options = {"run.cask": {"compression": "lz4"}, "grid.cask": {"chunks": (1, 40)}}.get(path, {})
    for step in steps[:-1]:
        tc.append(path, {"u": step}, sync=False, stack=True, **options)
    tc.save("../step.cask", {"u": steps[-1]})
    words = ["truncate", path, 10] if truncates else ["convert", "../step.cask", path, "--append", "--stack"]
    old, new = steps[:-1].tolist(), steps[: 10 if truncates else 13].tolist()
    for done in at_every_step(interfere, failure, [binary, *words], files_in()):
        assert next(iter(tc.open(path).values()))[...].tolist() in allowed(done, old, new)


@every_failure
@pytest.mark.parametrize("count", [1, 10], ids=["over the end record", "with a new directory"])
def test_numpy_finds_the_old_names_or_all_after_a_failure_in_the_room_of_an_npz(binary, interfere, count, failure):
    tc.save("a.npz", {"large": np.arange(100_000)})
    # This copies the file, and leaves room for as much again.
    tc.append("a.npz", {f"old {number}": np.arange(number + 20) for number in range(count)})
    tc.save("../more.npz", {f"new {number}": np.arange(number) for number in range(count)})
    old = np.load("a.npz").files
    for done in at_every_step(interfere, failure, [binary, "convert", "../more.npz", "a.npz", "--append"], files_in()):
        with np.load("a.npz") as file:
            assert file.files in allowed(done, old, old + np.load("../more.npz").files)
            assert (file.zip.testzip(), list(tc.load("a.npz")), os.listdir()) == (None, file.files, ["a.npz"])


@every_write
def test_a_disk_that_fills_on_the_last_bytes(binary, kind, flags):
    command, before, old, _ = prepare(binary, kind, flags)
    largest = max(map(len, files_in().values()))
    for room in (largest // 2, largest - 9, largest - 1):

        def limit(room=room):
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        restore(before)
        done = run(*command, preexec_fn=limit)
        assert (done.returncode, "File too large" in done.stderr) == (1, True), done.stderr
        assert (read(kind.path), sorted(os.listdir())) == (old, sorted(before))


@every_failure
@pytest.mark.parametrize("sizes", [(None, 48), (48, None), (48, 80), (80, 48)], ids=str)
def test_a_set_that_changes_its_number_of_files_is_never_a_mixture(binary, interfere, sizes, failure):
    old_kind, kind = (KINDS[".safetensors"]._replace(options={"max_shard_size": n} if n else {}) for n in sizes)
    command, _, _, new = prepare(binary, kind, [])
    old_kind.save(1)
    before, old = files_in(), read(kind.path)
    for done in at_every_step(interfere, failure, command, before):
        assert read(kind.path) in allowed(done, old, new)
        try:
            assert read(".") in ([new] if done.returncode == 0 else [old, new])
        except ValueError as error:
            # Old shards have outlived their index.
            assert "several candidates" in str(error)


@pytest.mark.parametrize("failure", ["kill", "full"])
@pytest.mark.parametrize("sizes", [(None, 80), (80, 80), (48, 80)], ids=str)
def test_a_split_set_is_never_a_mixture(binary, interfere, sizes, failure):
    old_kind, kind = (KINDS[".gguf"]._replace(options={"max_shard_size": n} if n else {}) for n in sizes)
    command, _, _, new = prepare(binary, kind, [])
    old_kind.save(1)
    before, old = files_in(), read(kind.path)
    for done in at_every_step(interfere, failure, command, before):
        try:
            assert read(kind.path) in allowed(done, old, new)
        except tc.Error as error:
            # A part is missing, or there are two whole sets.
            assert failure == "kill" and None not in sizes
            assert ("its part" if sizes[0] == sizes[1] else "name one") in str(error)


@every_failure
@pytest.mark.parametrize("source", ["s-{0..2}.tar", "index.json"])
def test_shards_of_samples_are_never_a_mixture(binary, interfere, source, failure):
    def rows():
        return [sample["x.npy"].tolist() for sample in tc.samples(source)]

    command = [binary, "shard", "../x.npz", "s-%d.tar", "--max-samples", 2, "--index", "index.json"]
    old, new = np.arange(12).reshape(6, 2), -np.arange(12).reshape(6, 2)
    tc.save("../x.npz", {"x": old})
    assert run(*command).returncode == 0
    tc.save("../x.npz", {"x": new})
    for done in at_every_step(interfere, failure, command, files_in()):
        try:
            assert rows() in allowed(done, old.tolist(), new.tolist())
        except FileNotFoundError:
            assert failure == "kill"


def open_an_old_file(kind):
    kind.save(1)
    for name in os.listdir():
        # The clock of files ticks only every few milliseconds.
        os.utime(name, (0, 0))
    return tc.open(kind.path), read(kind.path)


@every_kind
def test_a_reader_keeps_the_file_that_a_save_replaces(kind):
    archive, old = open_an_old_file(kind)
    kind.save(2)
    assert tc.dumps(archive.load()) == old != read(kind.path)


@every_kind
@pytest.mark.parametrize("change", ["cut", "emptied", "overwritten", "half overwritten"])
def test_a_file_that_changes_under_a_reader_gives_an_error_or_the_old_contents(kind, change, tmp_path_factory):
    kind.save(2, other := tmp_path_factory.mktemp("other"))
    archive, old = open_an_old_file(kind)
    for name, data in files_in(other).items():
        with open(name, "r+b") as file:
            match change:
                case "cut" | "emptied":
                    file.truncate(len(data) // 2 if change == "cut" else 0)
                case _:
                    file.write(data if change == "overwritten" else data[: len(data) // 2])
    try:
        assert tc.dumps(archive.load()) == old
    except tc.Error as error:
        assert error.kind in ("truncated", "io", "checksum", "corrupt")


@every_kind
def test_two_writers_and_a_reader_at_once(kind):
    whole = [kind.save(seed) or read(kind.path) for seed in (1, 2)]

    def write(seed):
        for _ in range(12):
            tc.save(kind.path, kind.make(seed), sync=False, **kind.options)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, seed) for seed in (1, 2)]
        while not all(writer.done() for writer in writers):
            try:
                assert tc.dumps(tc.load(kind.path)) in whole
            except OSError:
                assert kind.is_set
    assert [writer.result() for writer in writers] == [None, None]
    assert read(kind.path) in whole
    assert not [name for name in os.listdir() if name.startswith(".")]


@pytest.mark.parametrize("kind", [kind for kind in KINDS.values() if kind.can_append], ids=lambda kind: kind.path)
def test_two_appenders_lose_no_rows(kind):
    def append(seed):
        for _ in range(6):
            tc.append(kind.path, kind.make(seed), sync=False, **kind.options)

    with ThreadPoolExecutor() as pool:
        list(pool.map(append, (1, 2)))
    first = next(iter(tc.open(kind.path).values()))[...]
    assert sorted(first.reshape(12, -1).tolist()) == [one(seed).ravel().tolist() for seed in (1, 2) for _ in range(6)]
