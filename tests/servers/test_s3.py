import io
import json
import urllib.error
import urllib.request

import numpy as np
import pytest
import safetensors.numpy
from faulty_proxy import Answer, Reset

import tensorcask as tc

ARRAYS = {"big": np.arange(5_000_000, dtype=np.float32).reshape(-1, 1000), "small": np.arange(7)}


def stored(seaweed, key):
    """The object as the server itself gives it."""
    with urllib.request.urlopen(seaweed[1] + key) as response:
        return response.read()


def listed(seaweed, folder):
    request = urllib.request.Request(f"{seaweed[1]}{folder}/", headers={"Accept": "application/json"})
    try:
        with urllib.request.urlopen(request) as response:
            return sorted(entry["FullPath"].rpartition("/")[2] for entry in json.load(response)["Entries"] or [])
    except urllib.error.HTTPError:
        return []


def assert_equal(found, expected=ARRAYS):
    assert found.keys() == expected.keys() and all(np.array_equal(found[name], expected[name]) for name in expected)


def parts(proxy):
    return [seen for seen in proxy.seen if "partNumber" in seen.path]


def test_what_we_upload_in_parts_the_peers_read(s3, seaweed):
    tc.save("s3://bucket/with space/é.npz", ARRAYS)
    assert len(parts(s3)) == 3
    assert_equal(dict(np.load(io.BytesIO(stored(seaweed, "with%20space/%C3%A9.npz")))))
    tc.convert("s3://bucket/with space/é.npz", "s3://bucket/m.safetensors")
    assert_equal(safetensors.numpy.load(stored(seaweed, "m.safetensors")))
    s3.seen.clear()
    assert np.array_equal(tc.open("s3://bucket/m.safetensors")["big"][3000:3100], ARRAYS["big"][3000:3100])
    assert len(s3.seen) == 2 and s3.sent < 1_000_000


def test_a_small_object_takes_one_request(s3, seaweed):
    with tc.Writer("s3://bucket/small.cask") as writer:
        writer.add("small", ARRAYS["small"])
    assert [seen.method for seen in s3.seen] == ["PUT"]
    assert tc.load("s3://bucket/small.cask")["small"].tolist() == list(range(7))
    urllib.request.urlopen(urllib.request.Request(f"{seaweed[1]}empty.npy", b"", method="PUT")).close()
    with pytest.raises(ValueError, match="is empty"):
        tc.open("s3://bucket/empty.npy")
    with pytest.raises(FileNotFoundError, match=r"s3://bucket/missing\.npy"):
        tc.open("s3://bucket/missing.npy")


@pytest.mark.parametrize("fault", [Reset(), Reset(1000), Answer(503)])
def test_passing_faults_are_retried(s3, fault):
    s3.fault = lambda seen: fault if seen.number in (1, 3) else None
    tc.save("s3://bucket/retried.cask", ARRAYS)
    s3.seen.clear()
    assert_equal(tc.load("s3://bucket/retried.cask"))


@pytest.mark.parametrize("refused", ["partNumber=2", "partNumber=3", "complete"])
def test_a_failed_upload_is_aborted_and_leaves_the_old_object(s3, seaweed, refused):
    tc.save("s3://bucket/kept.cask", {"old": np.arange(3)})
    s3.fault = lambda seen: (
        Answer(403)
        if refused in ("complete" if seen.method == "POST" and "uploadId" in seen.path else seen.path)
        else None
    )
    with pytest.raises(OSError, match="403"):
        tc.save("s3://bucket/kept.cask", ARRAYS)
    assert any(seen.method == "DELETE" and "uploadId" in seen.path for seen in s3.seen)
    assert list(tc.load("s3://bucket/kept.cask")) == ["old"]


def test_a_replaced_object_is_an_error(s3):
    tc.save("s3://bucket/replaced.npy", np.zeros(500_000))
    tensor = tc.open("s3://bucket/replaced.npy")["replaced"]
    tc.save("s3://bucket/replaced.npy", np.ones(500_000))
    with pytest.raises(OSError, match="has changed"):
        tensor[400_000:]


def test_wrong_credentials_are_named_but_not_shown(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    with pytest.raises(OSError, match=r"403.*SignatureDoesNotMatch") as raised:
        tc.open("s3://bucket/ready.cask")
    assert "a-wrong-secret" not in str(raised.value)


def test_a_set_replaces_the_old_one_only_when_all_of_it_is_sent(s3, seaweed):
    url, old = "s3://bucket/set/m.safetensors", {name: np.full(100, number) for number, name in enumerate("abc")}
    tc.save(url, ARRAYS)
    tc.save(url, old, max_shard_size=800)
    s3.fault = lambda seen: (
        Answer(403) if "00003" in seen.path and seen.method == "POST" and "Id" in seen.path else None
    )
    with pytest.raises(OSError):
        tc.save(url, {name: array + 1 for name, array in old.items()}, max_shard_size=800)
    assert_equal(tc.load(url), old)
    s3.fault = lambda seen: None
    with pytest.raises(ValueError, match="would remove the set"):
        tc.convert(f"{url}.index.json", url, exclude="a")
    before = set(listed(seaweed, "set"))
    tc.save(url, old, max_shard_size=1600)
    after = set(listed(seaweed, "set"))
    assert len(after - before) == 2 and "m-00001-of-00003.safetensors" in before - after
    assert_equal(tc.load(url), old)
    tc.save(url, ARRAYS)
    assert "m.safetensors.index.json" not in listed(seaweed, "set")


def test_shards_of_samples_are_written_and_read(s3):
    with tc.ShardWriter("s3://bucket/data/train-%02d.tar", max_samples=4) as writer:
        for number in range(10):
            writer.write({"__key__": str(number), "cls": number})
    assert [sample["cls"] for sample in tc.samples("s3://bucket/data/train-{00..02}.tar")] == list(range(10))
    assert tc.Dataset("s3://bucket/data/train-{00..02}.tar")[9]["cls"] == 9
