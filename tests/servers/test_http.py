import functools
import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tarfile
import threading
import time

import numpy as np
import pytest
import safetensors.numpy
from faulty_proxy import Answer, FaultyProxy, Reset

import tensorcask as tc


@functools.cache
def model():
    """Rows of 3 KB, in some large tensors and many small ones."""
    rng = np.random.default_rng(0)
    rows = {f"layer.{number}": (1, 40, 4)[number % 3] for number in range(147)} | {"a": 3000, "big": 6000, "z": 700}
    return {name: rng.normal(size=(count, 768)).astype(np.float32) for name, count in rows.items()}


@pytest.fixture(scope="session", autouse=True)
def files(site):
    safetensors.numpy.save_file(model(), site / "m.safetensors")
    np.savez(site / "m.npz", **model())
    np.save(site / "big.npy", np.asfortranarray(model()["big"]))
    tc.save(site / "m.cask", model(), compression="auto")
    tc.save(site / "deflated.npz", model(), compression="deflate:0")
    tc.save(site / "m.pt", model())
    (site / "a set").mkdir()
    tc.save(site / "a set/m#1.safetensors", model(), max_shard_size="12MB")


def assert_is_model(loaded):
    assert loaded.keys() == model().keys()
    assert all(np.array_equal(loaded[name], array) for name, array in model().items())


@pytest.mark.parametrize("name", ["m.safetensors", "m.npz", "m.cask", "deflated.npz"])
def test_a_hundred_rows_take_few_requests(web, name):
    rows = tc.open(f"{web.url}/{name}")["big"][4321:4421]
    assert np.array_equal(rows, model()["big"][4321:4421])
    assert len(web.seen) <= 6 and web.sent < 2_000_000


@pytest.mark.parametrize(
    "name", ["m.safetensors", "m.npz", "m.cask", "deflated.npz", "m.pt", "a%20set/m%231.safetensors"]
)
def test_a_whole_load_merges_its_ranges(web, site, name):
    assert_is_model(tc.load(f"{web.url}/{name}"))
    assert len(web.seen) <= 65 and web.sent < 1.2 * (site / "m.npz").stat().st_size


def test_a_grid_of_chunks_is_fetched_in_few_requests(web, site, tmp_path):
    volume = np.random.default_rng(0).normal(size=(128, 192, 192)).astype(np.float32)
    tc.save(site / "volume.cask", volume, compression="auto", chunks=(64, 64, 64))
    size, lazy = (site / "volume.cask").stat().st_size, tc.open(f"{web.url}/volume.cask")["volume"]
    assert np.array_equal(lazy[:, :, 100], volume[:, :, 100])
    assert len(web.seen) <= 12 and web.sent < size / 2
    web.seen.clear()
    tc.save(tmp_path / "volume.npy", lazy)
    assert np.array_equal(np.load(tmp_path / "volume.npy"), volume)
    assert len(web.seen) <= 4


def test_a_conversion_in_another_order_than_the_file_s_fetches_each_byte_once(web, site, tmp_path):
    tc.save(site / "long.safetensors", {str(number): np.full(100_000, number) for number in range(120)})
    file = tc.open(f"{web.url}/long.safetensors")
    tc.save(tmp_path / "mixed.npz", {str(n * 11 % 120): file[str(n * 11 % 120)] for n in range(120)})
    assert all((array == int(name)).all() for name, array in np.load(tmp_path / "mixed.npz").items())
    assert web.sent <= (site / "long.safetensors").stat().st_size


def test_a_failed_look_at_an_npz_member_is_tried_again(web, monkeypatch):
    monkeypatch.setenv("TENSORCASK_RETRIES", "0")
    file = tc.open(f"{web.url}/m.npz")
    web.fault = lambda seen: Answer(503)
    with pytest.raises(OSError, match="503"):
        file["big"]
    web.fault = lambda seen: None
    assert file["big"].shape == (6000, 768)


def test_requests_run_together(web):
    file, together = tc.open(f"{web.url}/m.safetensors"), threading.Barrier(4, timeout=20)
    web.fault = lambda seen: None if seen.number > 4 else together.wait() and None
    assert_is_model(file.load())
    assert not together.broken


def test_scattered_reads_are_right_and_small(web):
    big, expected = tc.open(f"{web.url}/m.safetensors")["big"], model()["big"]
    rows = [5999, 3, 4, 2500, 3, 1200]
    assert np.array_equal(big[rows], expected[rows]) and np.array_equal(big[::-500, 5:9], expected[::-500, 5:9])
    assert web.sent < 400_000
    assert np.array_equal(tc.load(f"{web.url}/big.npy"), expected)


def test_the_command_converts_and_hides_secrets(web, tmp_path):
    def run(*args):
        return subprocess.run([sys.executable, "-m", "tensorcask", *map(str, args)], capture_output=True, text=True)

    url = web.url.replace("//", "//me:hunter2@")
    assert run("convert", f"{url}/m.npz?token=hunter2", tmp_path / "m.cask").returncode == 0
    assert_is_model(tc.load(tmp_path / "m.cask"))
    assert all(seen.headers["authorization"].startswith("Basic ") for seen in web.seen)
    for command in ("ls", "verify", "stats"):
        done = run(command, f"{url}/missing.npy?token=hunter2")
        assert (
            done.returncode == 1 and "404" in done.stdout + done.stderr and "hunter2" not in done.stdout + done.stderr
        )
    assert "hunter2" not in run("stats", "--json", f"{url}/deflated.npz?token=hunter2", "--only", "layer.0").stdout
    assert "hunter2" not in run("ls", web.url.replace("//", "//me:a/hunter2@") + "/m.npz").stderr
    assert "hunter2" not in run("ls", "--json", f"{url}/big.npy?token=hunter2", f"{url}/m.cask").stdout


@pytest.mark.parametrize("fault", [Reset(), Reset(1000), Answer(429, {"retry-after": "0"}), Answer(503)])
def test_passing_faults_are_retried(web, fault):
    web.fault = lambda seen: fault if seen.number % 2 == 0 and seen.number < 8 else None
    assert_is_model(tc.load(f"{web.url}/m.safetensors"))


def test_a_broken_stream_resumes_where_it_broke(web, site, monkeypatch):
    monkeypatch.setenv("TENSORCASK_RETRIES", "1")
    web.fault = lambda seen: Reset(3_000_000)
    assert_is_model(tc.load(f"{web.url}/m.safetensors"))
    assert web.sent < 1.1 * (site / "m.safetensors").stat().st_size


def test_retries_and_waits_are_bounded(web, monkeypatch):
    monkeypatch.setenv("TENSORCASK_RETRIES", "2")
    web.fault = lambda seen: Answer(500)
    with pytest.raises(OSError, match=r"gave up after 3 tries.*500"):
        tc.open(f"{web.url}/m.npz")
    web.fault = lambda seen: Answer(403)
    with pytest.raises(OSError, match="403"):
        tc.open(f"{web.url}/m.npz")
    assert len(web.seen) == 4
    monkeypatch.setenv("TENSORCASK_RETRIES", "0")
    monkeypatch.setenv("TENSORCASK_TIMEOUT", "1")
    web.delay = 30
    with pytest.raises(OSError, match="timed out"):
        tc.open(f"{web.url}/m.npz")


def test_ctrl_c_stops_a_wait(web):
    file = tc.open(f"{web.url}/m.safetensors")
    web.fault = lambda seen: os.kill(os.getpid(), signal.SIGINT) or time.sleep(20) or Answer(404)
    with pytest.raises(KeyboardInterrupt):
        file["big"][:10]


@pytest.mark.parametrize("change", ["rewritten", "shortened", "removed"])
def test_a_changed_file_is_an_error(web, site, change):
    path = site / f"{change}.npy"
    np.save(path, np.zeros(1_000_000))
    os.utime(path, (0, 0))
    tensor = tc.open(f"{web.url}/{path.name}")[change]
    if change == "removed":
        path.unlink()
    else:
        np.save(path, np.ones(1_000_000 if change == "rewritten" else 10))
    with pytest.raises(OSError, match="has changed"):
        tensor[500_000:]


def test_a_server_without_ranges_works_with_a_warning(web, tmp_path):
    web.fault = lambda seen: Reset(5_000_000) if seen.number == 0 else None
    with pytest.warns(tc.LossWarning, match="ignores Range"):
        assert_is_model(tc.load(f"{web.url}/whole/m.npz"))
    with pytest.warns(tc.LossWarning, match="ignores Range"):
        tc.convert(f"{web.url}/whole/m.npz", tmp_path / "m.cask", strict=True)


def test_small_empty_and_missing_files(web, site):
    np.save(site / "small.npy", np.arange(5))
    (site / "empty.npy").touch()
    assert tc.load(f"{web.url}/small.npy").tolist() == [0, 1, 2, 3, 4] and len(web.seen) == 1
    with pytest.raises(ValueError, match="is empty"):
        tc.open(f"{web.url}/empty.npy")
    with pytest.raises(FileNotFoundError, match=r"missing\.safetensors"):
        tc.open(f"{web.url}/missing.safetensors")
    with pytest.raises(tc.Error, match="s3://"):
        tc.save(f"{web.url}/new.npy", np.arange(3))
    with pytest.raises(tc.Error, match="cannot be appended"):
        tc.append(f"{web.url}/small.npy", np.arange(3))


def test_the_hub_s_token_stays_with_the_hub_and_a_set_with_its_commit(web, nginx, monkeypatch):
    with FaultyProxy(nginx) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", "hf_secret_token")
        # Two steps on the other host, whose signed addresses then expire.
        hub.fault = lambda seen: Answer(
            302, {"location": f"{web.url}/hop/{seen.path.split('/', 5)[5]}", "x-repo-commit": "c0ffee"}
        )
        web.fault = lambda seen: Answer(307, {"location": seen.path[4:]}) if seen.path.startswith("/hop") else None
        file = tc.open("hf://owner/repo@refs%2Fpr%2F1/a set/m#1.safetensors.index.json")
        assert hub.seen[0].path == "/owner/repo/resolve/refs%2Fpr%2F1/a%20set/m%231.safetensors.index.json"
        assert len(hub.seen) > 2 and all("/resolve/c0ffee/" in seen.path for seen in hub.seen[1:])
        asked, expired, relay = len(hub.seen), len(web.seen), web.fault
        web.fault = lambda seen: Answer(403) if seen.number == expired else relay(seen)
        assert_is_model(file.load())
        assert len(hub.seen) > asked
        assert all(seen.headers["authorization"] == "Bearer hf_secret_token" for seen in hub.seen)
        assert not any("authorization" in seen.headers for seen in web.seen)
        hub.fault = lambda seen: Answer(302, {"location": seen.path})
        with pytest.raises(OSError, match="redirects more than"):
            tc.open("hf://owner/repo/m.npy")


def test_a_url_may_name_a_folder(web, site):
    (site / "a folder").mkdir()
    tc.save(site / "a folder/model.safetensors", {"a": np.ones(9), "b": np.zeros(9)}, max_shard_size=72)
    for url in f"{web.url}/a%20folder/", f"{web.url}/a%20folder/?signed=1":
        assert list(tc.open(url)) == ["a", "b"]
    with pytest.raises(FileNotFoundError, match="cannot be listed"):
        tc.open(f"{web.url}/nothing/")


@pytest.mark.parametrize("has_listing", [True, False])
def test_a_url_may_name_a_repository(web, site, monkeypatch, has_listing):
    repository = site / f"me/repo{has_listing}"
    revision, name = ("abc", "weights.npz") if has_listing else ("main", "pytorch_model.bin")
    for folder in "", "unet":
        (repository / "resolve" / revision / folder).mkdir(parents=True)
        tc.save(repository / "resolve" / revision / folder / name, {folder or "top": np.ones(1)})
    if has_listing:
        (listing := site / f"api/models/me/{repository.name}/revision").mkdir(parents=True)
        files = [{"rfilename": it} for it in ("README.md", name, f"unet/{name}")]
        (listing / "main").write_text(json.dumps({"sha": revision, "siblings": files}))
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    for path, key in ("", "top"), ("/", "top"), ("@main", "top"), ("/unet/", "unet"), ("/unet", "unet"):
        assert list(tc.open(f"hf://me/{repository.name}{path}")) == [key]


def test_remote_tensors_survive_fork_and_pickle(web):
    big = tc.open(f"{web.url}/m.cask")["big"]
    assert np.array_equal(pickle.loads(pickle.dumps(big))[:2], big[:2])
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(0 if np.array_equal(big[...], model()["big"]) else 1)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert np.array_equal(big[5000:], model()["big"][5000:])


def test_a_remote_shard_whose_fields_lie_apart_gives_no_sample(web, site):
    with tarfile.open(site / "apart.tar", "w") as archive:
        for name in [f"{number}.{field}" for field in ("jpg", "txt") for number in range(5000)]:
            archive.addfile(tarfile.TarInfo(name))
    with pytest.raises(tc.Error, match="not adjacent"):
        next(tc.samples(f"{web.url}/apart.tar"))


def test_shard_patterns_stream(web, site):
    for shard in range(2):
        with tc.ShardWriter(site / f"train-{shard}.tar") as writer:
            for number in range(2000):
                writer.write({"__key__": f"{shard}_{number}", "x.npy": model()["big"][number], "cls": number})
    samples = list(tc.samples(web.url + "/train-{0..1}.tar"))
    assert [sample["cls"] for sample in samples] == 2 * list(range(2000))
    assert np.array_equal(samples[-1]["x.npy"], model()["big"][1999])
    assert len(web.seen) <= 14
