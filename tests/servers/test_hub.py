"""The Hugging Face hub, against a stand-in. The cache is filled by the hub's own client."""

import huggingface_hub
import numpy as np
import pytest
from stand_ins import Hub, Server, served

import tensorcask as tc

X = np.arange(100_000)
URL = "hf://me/repo/x.npy"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as server, Server(server.answer) as server.storage:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("TENSORCASK_RETRIES", "0")
        server.first = server.push({"x.npy": tc.dumps(X, "npy"), "y.npy": tc.dumps(-X, "npy")})
        server.options = {"endpoint": server.url, "cache_dir": tmp_path / "hub", "token": False}
        yield server


def download(hub, *names, **options):
    """The files with these names, or else all. The servers then forget it."""
    for name in names:
        huggingface_hub.hf_hub_download("me/repo", name, **hub.options, **options)
    if not names:
        huggingface_hub.snapshot_download("me/repo", **hub.options, **options)
    hub.seen.clear()
    hub.storage.seen.clear()


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tokens(server):
    return {request.headers.get("authorization") for request in server.seen}


@pytest.mark.parametrize("revision", ["refs/pr/7", "refs/convert/parquet"])
def test_the_hub_s_own_refs_need_no_escapes(hub, revision):
    hub.push({"sub/x.npy": tc.dumps(X + 1, "npy"), "x.npy": tc.dumps(X + 2, "npy")}, revision)
    for url in f"hf://me/repo@{revision}", f"{hub.url}/me/repo/tree/{revision}":
        assert tc.load(f"{url}/sub/x.npy")[0] == tc.load(f"{url}/sub")[0] == 1 and tc.load(url)[0] == 2


def test_the_hub_s_links_get_the_token_and_no_other_server_does(hub, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("hf_stored\n")
    for view in "resolve/main/x.npy", "resolve/main/x.npy?download=true", "blob/main/x.npy", "resolve/main/x.npy?a=1":
        assert np.array_equal(tc.load(f"{hub.url}/me/repo/{view}"), X)
    with Server(lambda request: served(request, tc.dumps(X, "npy"))) as other:
        tc.load(f"{other.url}/me/repo/resolve/main/x.npy")
    assert tokens(hub) == {"Bearer hf_stored"} and tokens(hub.storage) == tokens(other) == {None}
    hub.seen.clear()
    monkeypatch.setenv("HF_TOKEN", "hf_set")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "True")
    for url in URL, f"{hub.url}/me/repo/resolve/main/x.npy?a=1":
        tc.load(url)
    assert tokens(hub) == {None}


def test_a_cached_file_is_not_fetched_again_unless_the_branch_has_moved(hub):
    name = tc.open(URL)["x"].to_dask().name
    download(hub, "x.npy")
    assert np.array_equal(tc.load(f"hf://me/repo@{hub.first}/x.npy"), X) and not hub.seen
    assert np.array_equal(tc.load(URL), X) and len(hub.seen) == len(hub.storage.seen) == 1
    # So workers with and without the cache can share a graph.
    assert tc.open(URL)["x"].to_dask().name == name
    assert np.array_equal(tc.load("hf://me/repo/y.npy"), -X)
    hub.push({"x.npy": tc.dumps(X + 1, "npy")})
    assert np.array_equal(tc.load(URL), X + 1)
    hub.push({})
    with pytest.raises(FileNotFoundError):
        tc.load(URL)


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_only_the_cache_is_read(hub, monkeypatch, variable):
    hub.refs["refs/pr/1"] = hub.first
    download(hub, "x.npy")
    download(hub, "x.npy", revision="refs/pr/1")
    monkeypatch.setenv(variable, "1")
    for url in URL, "hf://me/repo", "hf://me/repo@refs/pr/1/x.npy", f"{hub.url}/me/repo/resolve/main/x.npy":
        assert np.array_equal(tc.load(url), X)
    for url in "hf://me/repo/y.npy", "hf://me/other", "hf://me/repo@v2/x.npy", f"{hub.url}/api/x.npy":
        with pytest.raises(OSError, match=f"{variable} is set"):
            tc.load(url)
    assert not hub.seen


@pytest.mark.parametrize("status", [503, 401])
def test_the_cache_stands_in_for_a_hub_that_fails(hub, status):
    download(hub, "x.npy")
    hub.fault = lambda request: (status, {}, "")
    with pytest.warns(tc.LossWarning, match="copy in its cache"):
        assert np.array_equal(tc.load(URL), X)
    with pytest.raises(OSError, match=str(status)):
        tc.load("hf://me/repo/y.npy")


def test_a_set_may_be_cached_in_part(hub, monkeypatch, tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("{}")
    tc.save(model / "model.safetensors", {"a": X, "b": -X}, max_shard_size=X.nbytes)
    hub.push(files_in(model))
    download(hub, "model-00001-of-00002.safetensors")
    assert np.array_equal(tc.load("hf://me/repo")["b"], -X)
    assert not any("00001-of" in request.path for request in hub.seen)
    download(hub)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    tc.convert("hf://me/repo", f"{tmp_path}/out/")
    assert np.array_equal(tc.load(tmp_path / "out")["b"], -X) and (tmp_path / "out/config.json").exists()


def test_what_was_not_downloaded_is_not_taken_for_absent(hub, monkeypatch, tmp_path):
    (data := tmp_path / "data/table").mkdir(parents=True)
    field = np.array([1, 1, 0, 0, 3, 3])
    tc.save(data.parent / "x.zarr", field, chunks=(2,))
    for number in range(2):
        tc.save(data / f"part-{number}.parquet", {"x": field})
    hub.push({name: data for name, data in files_in(data.parent).items() if name != "x.zarr/c/1"})
    download(hub, "x.zarr/zarr.json", "x.zarr/c/0", "table/part-0.parquet", repo_type="dataset")
    assert np.array_equal(tc.load("hf://datasets/me/repo/x.zarr"), field)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for name in "x.zarr", "table":
        with pytest.raises(FileNotFoundError):
            tc.load(f"hf://datasets/me/repo/{name}")
    download(hub, repo_type="dataset")
    assert np.array_equal(tc.load("hf://datasets/me/repo/x.zarr"), field)
    assert len(tc.load("hf://datasets/me/repo/table")["x"]) == 12 and not hub.seen


def test_some_parts_of_a_table_beside_a_model_do_not_pass_for_all(hub, monkeypatch, tmp_path):
    (table := tmp_path / "data/table").mkdir(parents=True)
    for number in range(2):
        tc.save(table / f"part-{number}.parquet", {"x": np.arange(3)})
    hub.push(files_in(table.parent))
    download(hub, "table/part-0.parquet")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(FileNotFoundError):
        tc.load("hf://me/repo/table")
