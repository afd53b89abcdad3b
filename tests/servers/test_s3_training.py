"""Distributed checkpoints and model folders in an object store."""

from pathlib import Path

import numpy as np
import pytest
from test_s3 import listed, stored
from test_s3_sets import at_every_request, every_failure, weights

import tensorcask as tc


def values_in(url):
    return {int(array[0]) for array in tc.load(url).values()}


def test_a_slice_of_a_checkpoint_fetches_little_more_than_itself(s3):
    whole = np.arange(10_000_000, dtype=np.float32).reshape(-1, 1000)
    state = {"model": {"big": whole}, "groups": [{f"rate{at}": at / 2 for at in range(100)}]}
    tc.save("s3://bucket/runs/step-1", state, format="dcp")
    s3.seen.clear()
    file = tc.open("s3://bucket/runs/step-1")
    assert file.format == "dcp" and file["groups"] == state["groups"]
    assert np.array_equal(file["model/big"][5000:5100], whole[5000:5100])
    assert len(s3.seen) < 25 and s3.sent < 2_000_000
    tc.load_into("s3://bucket/runs/step-1/", {"big": (target := np.zeros_like(whole))}, root="model")
    assert np.array_equal(target, whole) and s3.sent < 1.1 * whole.nbytes


@every_failure
def test_a_checkpoint_is_the_old_one_the_new_one_or_an_error(s3, is_killed):
    url = f"s3://bucket/replaced-{is_killed}.dcp"
    for has_succeeded in at_every_request(
        s3, is_killed, lambda: tc.save(url, weights(1)), lambda: tc.save(url, weights(2))
    ):
        try:
            assert values_in(url) in ([{2}] if has_succeeded else [{1}, {2}])
        except tc.Error:
            assert not has_succeeded


def test_a_model_goes_up_and_comes_down(s3, seaweed, tmp_path):
    for part in ("in/unet", "in/scheduler"):
        (tmp_path / part).mkdir(parents=True)
        (tmp_path / part / "config.json").write_text('{"_class_name": "x"}')
    (tmp_path / "in/model_index.json").write_text("{}")
    tc.save(tmp_path / "in/unet/diffusion_pytorch_model.bin", weights(1))
    tc.save("s3://bucket/pipeline/unet/mine.npz", weights(3))
    tc.convert(tmp_path / "in", "s3://bucket/pipeline/")
    tc.convert(tmp_path / "in", "s3://bucket/pipeline/", max_shard_size=80)
    # The store still lists the empty prefix of the backup.
    names = [
        name for name in listed(seaweed, "pipeline/unet") if name[0] != "." or listed(seaweed, f"pipeline/unet/{name}")
    ]
    assert len(names) == 5 and "mine.npz" in names and "diffusion_pytorch_model.safetensors" not in names
    assert stored(seaweed, "pipeline/model_index.json") == b"{}"
    tc.convert("s3://bucket/pipeline", f"{tmp_path}/out/")
    assert values_in(tmp_path / "out/unet") == {1} and Path(tmp_path, "out/scheduler/config.json").exists()
    with pytest.raises(tc.Error, match="neither"):
        tc.convert("s3://bucket/nothing-here/", f"{tmp_path}/none/")
