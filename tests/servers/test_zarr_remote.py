"""Zarr stores behind nginx and in SeaweedFS."""

import json
import shutil
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr
import zarr
from faulty_proxy import Answer, Reset
from test_s3_sets import at_every_request

import tensorcask as tc

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
FIELD = np.random.default_rng(0).integers(1, 1000, (64, 48, 40), np.int32)


def write_theirs(path, version=3, **options):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    array = root.create_array("g/x", shape=FIELD.shape, chunks=(16, 16, 20), dtype="i4", fill_value=-1, **options)
    array[:48] = FIELD[:48]
    return array[...]


def upload(folder, seaweed, name):
    """By SeaweedFS's own interface, so that our writer has no part in it."""
    for path in folder.rglob("*"):
        if path.is_file():
            url = f"{seaweed[1]}{name}/{path.relative_to(folder)}"
            urllib.request.urlopen(urllib.request.Request(url, path.read_bytes(), method="PUT")).close()


@pytest.fixture(params=["web", "s3"])
def served(request, site):
    """Publishes a folder, and returns its URL and the proxy."""

    def publish(folder):
        proxy, name = request.getfixturevalue(request.param), f"{folder.parent.name}.zarr"
        if request.param == "s3":
            upload(folder, request.getfixturevalue("seaweed"), name)
            return f"s3://bucket/{name}", proxy
        shutil.copytree(folder, site / name)
        return f"{proxy.url}/{name}", proxy

    return publish


def chunks_in(seen):
    return sorted(request.path.partition("/g/x/")[2] for request in seen if request.path[-1].isdigit())


@pytest.mark.parametrize("version", [2, 3])
def test_a_slice_fetches_its_chunks_together(served, tmp_path, version):
    expected = write_theirs(tmp_path / "x", version)
    zarr.consolidate_metadata(tmp_path / "x")
    url, proxy = served(tmp_path / "x")
    lazy = tc.open(url)["g/x"]
    assert len(proxy.seen) <= 7
    proxy.seen.clear()
    proxy.delay, start = 0.3, time.monotonic()
    assert np.array_equal(lazy[:, :, 3], expected[:, :, 3])
    # Twelve, one after the other, would take 3.6 seconds.
    assert time.monotonic() - start < 2.5
    key = "{}.{}.0" if version == 2 else "c/{}/{}/0"
    assert (chunks_in(proxy.seen), len(proxy.seen)) == ([key.format(i, j) for i in range(4) for j in range(3)], 13)
    proxy.delay = 0
    for path in "/g/x", "/g/x/":
        assert np.array_equal(tc.load(url + path), expected)


@pytest.mark.parametrize("place", ["start", "end"])
def test_of_a_shard_only_the_index_and_the_chunks_are_fetched(served, tmp_path, place):
    expected = write_theirs(tmp_path / "x", shards={"shape": (64, 48, 40), "index_location": place}, compressors=None)
    url, proxy = served(tmp_path / "x")
    lazy = tc.open(f"{url}/g/x")["x"]
    proxy.seen.clear()
    assert np.array_equal(lazy[:16, :16, :20], expected[:16, :16, :20])
    assert len(proxy.seen) == 3 and proxy.sent < 22_000
    assert np.array_equal(lazy[...], expected)


@pytest.mark.parametrize("fault", [Answer(403), Answer(401), Answer(500), Answer(400), Reset(), Reset(10)], ids=str)
def test_a_failed_request_is_never_the_fill_value(served, tmp_path, monkeypatch, fault):
    monkeypatch.setenv("TENSORCASK_RETRIES", "0")
    write_theirs(tmp_path / "x")
    url, proxy = served(tmp_path / "x")
    lazy = tc.open(f"{url}/g/x")["x"]
    proxy.fault = lambda seen: fault if seen.path.endswith("c/1/1/1") else None
    with pytest.raises(OSError, match="its chunk"):
        lazy[...]
    proxy.fault = lambda seen: Answer(404)
    with pytest.raises(OSError, match="removed"):
        lazy[...]


@pytest.mark.parametrize("version", [2, 3])
def test_a_group_without_consolidated_metadata_needs_a_listing(served, tmp_path, version):
    expected = write_theirs(tmp_path / "x", version)
    url, _ = served(tmp_path / "x")
    if url.startswith("s3"):
        assert np.array_equal(tc.load(url)["g"]["x"], expected)
    else:
        with pytest.raises(ValueError, match="no consolidated metadata"):
            tc.open(url)
    with pytest.raises(FileNotFoundError):
        tc.open(url.replace(".zarr", "-none.zarr"))


def test_a_zipped_store_and_a_server_without_ranges(web, site, tmp_path):
    expected = write_theirs(site / "shards.zarr", shards=(32, 48, 40))
    assert np.array_equal(tc.open(f"{web.url}/whole/shards.zarr/g/x")["x"][40:], expected[40:])
    write_theirs(tmp_path / "x.zarr", compressors=None)
    shutil.make_archive(site / "x.zarr", "zip", tmp_path, "x.zarr")
    assert np.array_equal(tc.open(f"{web.url}/x.zarr.zip")["g/x"][20:50, 3], expected[20:50, 3])


@pytest.mark.parametrize("format", ["zarr", "zarr2"])
def test_what_is_saved_and_appended_in_a_bucket_is_read_by_xarray(s3, seaweed, tmp_path, format):
    dataset, url = xr.Dataset({"v": (("t", "y", "x"), FIELD)}, {"t": range(64)}), f"s3://bucket/saved-{format}.zarr"
    tc.save(url, dataset.isel(t=slice(9)) + 1, format=format, chunks=(5, 48, 40))
    tc.save(url, dataset.isel(t=slice(40)), "auto", format=format, chunks=(16, 48, 40))
    s3.seen.clear()
    tc.append(url, dataset.isel(t=slice(40, None)))
    assert sum(seen.method == "PUT" and "/v/" in seen.path and seen.path[-1].isdigit() for seen in s3.seen) == 2
    xr.testing.assert_identical(xr.open_dataset(url, engine="tensorcask"), dataset)
    xr.testing.assert_identical(xr.open_zarr(downloaded(seaweed, f"saved-{format}.zarr", tmp_path)), dataset)


def keys_under(seaweed, name):
    """Those of the objects, by SeaweedFS's own interface."""
    request = urllib.request.Request(f"{seaweed[1]}{name}/", headers={"Accept": "application/json"})
    try:
        with urllib.request.urlopen(request) as answer:
            entries = json.load(answer)["Entries"] or []
    except urllib.error.HTTPError:
        return []
    paths = [(entry["FullPath"].rpartition("/")[2], entry["Mode"] >> 31) for entry in entries]
    below = lambda it: [f"{it}/{key}" for key in keys_under(seaweed, f"{name}/{it}")]  # noqa: E731
    return sorted(key for it, is_folder in paths for key in (below(it) if is_folder else [it]))


def downloaded(seaweed, name, folder):
    for key in keys_under(seaweed, name):
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        urllib.request.urlretrieve(f"{seaweed[1]}{name}/{key}", folder / key)
    return folder


def arrays(value, length=3):
    return {name: np.full(length, value) for name in "ab"}


def contents(url):
    try:
        return {name: array.tolist() for name, array in tc.load(url).items()}
    except OSError:
        return None


@pytest.fixture
def directly(s3, seaweed):
    """Calls a function with the proxy out of the way, which is much faster."""

    def call(function, *arguments, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{seaweed[0]}")
            return function(*arguments, **options)

    return call


@pytest.mark.parametrize(("is_first", "is_killed"), [(True, False), (False, True)], ids=["first", "replacing"])
def test_a_store_is_old_or_new_or_does_not_open(s3, seaweed, directly, is_killed, is_first):
    old, new = {"a": [1, 1, 1]}, {"a": [2, 2, 2]}
    name = None

    def prepare():
        nonlocal name
        name = f"failing-{is_first}-{is_killed}-{len(s3.seen)}.zarr"
        if not is_first:
            directly(save, old, (1,))

    def save(lists=new, chunks=(2,)):
        tc.save(f"s3://bucket/{name}", {"a": np.array(lists["a"])}, chunks=chunks)

    for has_succeeded in at_every_request(s3, is_killed, prepare, save):
        found = directly(contents, f"s3://bucket/{name}")
        assert found in ([new] if has_succeeded else [old, new, None])
        if found is None and not is_first:
            (staged,) = {key.partition("/")[0] for key in keys_under(seaweed, name) if ".tmp/" in key}
            assert directly(contents, f"s3://bucket/{name}/{staged}/") == new
        if found is None:
            directly(save)
            assert keys_under(seaweed, name) == ["a/c/0", "a/c/1", "a/zarr.json", "zarr.json"]


def test_a_killed_append_counts_whole_or_not_at_all(s3, directly):
    url, old, new = "s3://bucket/appended.zarr", {"a": [1]}, {"a": [1, 2, 2]}

    def prepare():
        if directly(contents, url) != old:
            directly(tc.save, url, {"a": np.array([1])}, chunks=(2,))

    def append():
        tc.append(url, {"a": np.array([2, 2])})

    for has_succeeded in at_every_request(s3, True, prepare, append):
        found = directly(contents, url)
        assert found in ([new] if has_succeeded else [old, new])
        if found == old and any(seen.method == "PUT" and "undo" in seen.path for seen in s3.seen[-12:]):
            directly(append)
            assert directly(contents, url) == new


def test_a_reader_notices_a_new_store_of_the_same_shape(s3):
    tc.save("s3://bucket/twice.zarr", arrays(1))
    lazy = tc.open("s3://bucket/twice.zarr")["a"]
    tc.save("s3://bucket/twice.zarr", arrays(2))
    with pytest.raises(OSError, match="replaced"):
        lazy[...]


def test_writers_wait_for_each_other(s3):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda value: tc.save("s3://bucket/race.zarr", arrays(value, 9), chunks=(1,)), range(3)))
        assert len({item for array in contents("s3://bucket/race.zarr").values() for item in array}) == 1
        list(pool.map(lambda value: tc.append("s3://bucket/log.zarr", arrays(value, 1)), range(3)))
        assert sorted(contents("s3://bucket/log.zarr")["a"]) == [0, 1, 2]


def test_other_objects_are_neither_replaced_nor_removed(s3, seaweed):
    tc.save("s3://bucket/mine.zarr/notes.npy", np.ones(1))
    with pytest.raises(ValueError, match="holds other files"):
        tc.save("s3://bucket/mine.zarr", arrays(1))
    tc.save("s3://bucket/shared.zarr", arrays(1))
    tc.save("s3://bucket/shared.zarr/notes.npy", np.ones(1))
    tc.save("s3://bucket/shared.zarr", np.ones(1))
    assert keys_under(seaweed, "shared.zarr") == ["c/0", "notes.npy", "zarr.json"]
