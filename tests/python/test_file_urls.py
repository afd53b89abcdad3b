import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(12.0).reshape(6, 2)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "é #1").mkdir()
    yield tmp_path / "é #1"
    assert os.listdir(tmp_path) == ["é #1"]


@pytest.mark.parametrize("name", ["x.cask", "x.npz", "x.zarr"])
def test_a_file_url_is_its_path(folder, name):
    url = (folder / name).as_uri()
    with tc.Writer(url) as writer:
        writer.append("x", X)
    tc.append(url, {"x": X})
    tc.convert(url, url, dtype="float16")
    assert tc.load(folder / name)["x"].shape == (12, 2)
    tensor = pickle.loads(pickle.dumps(tc.open(url.replace("file://", "FILE://localhost"))["x"]))
    assert tensor.dtype == np.float16 and np.array_equal(tensor[6:], X)


def test_sets_models_and_shards_of_samples(folder):
    url = folder.as_uri()
    tc.save(f"{url}/model.safetensors", {"a": X, "b": -X}, max_shard_size=X.nbytes)
    subprocess.run([sys.executable, "-m", "tensorcask", "convert", url, f"{url}/out/"], check=True)
    assert np.array_equal(tc.load(folder / "out/model.safetensors")["b"], -X)
    with tc.ShardWriter(f"{url}/train-%02d.tar", max_samples=3) as writer:
        writer.write_rows({"x": X})
    assert (folder / "train-01.tar").exists() and len(list(tc.samples(url + "/train-{00..01}.tar"))) == 6


@pytest.mark.parametrize("url", ["file://host/x.npy", "file://x.npy", "file://host/x.zarr"])
def test_a_file_url_with_a_host_is_refused(url):
    for call in tc.load, lambda url: tc.save(url, X):
        with pytest.raises(ValueError, match="file:///absolute/path"):
            call(url)
    assert not os.listdir()
