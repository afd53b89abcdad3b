"""Sets in an object store: opened by their folders, and replaced by writers that fail or die at any request."""

import itertools

import numpy as np
import pytest
from faulty_proxy import Answer
from test_s3 import listed

import tensorcask as tc

# A writer that is killed sends nothing more, and so takes nothing back.
every_failure = pytest.mark.parametrize("is_killed", [False, True], ids=["refused", "killed"])


def at_every_request(s3, is_killed, prepare, write):
    """Runs `write` after `prepare`, with one request after the other refused. Yields whether it has succeeded."""
    for step in itertools.count():
        prepare()
        first = len(s3.seen) + step
        s3.fault = lambda seen, first=first: (
            Answer(400) if seen.number == first or (is_killed and seen.number > first) else None
        )
        try:
            write()
            has_succeeded = True
        except tc.Error:
            has_succeeded = False
        s3.fault = lambda seen: None
        if len(s3.seen) <= first:
            assert has_succeeded and step > 2
            return
        yield has_succeeded


def weights(value):
    return {name: np.full(10, value) for name in "ab"}


def test_a_url_may_name_a_folder(s3):
    tc.save("s3://bucket/folder/one/weights.npz", weights(1))
    tc.save("s3://bucket/folder/set/model.safetensors", weights(2), max_shard_size=80)
    for folder, value in ("one/", 1), ("one", 1), ("set/", 2), ("set", 2):
        assert tc.load(f"s3://bucket/folder/{folder}")["b"][0] == value
    for missing in "s3://bucket/folder/", "s3://bucket/folder/none":
        with pytest.raises(FileNotFoundError):
            tc.open(missing)


@every_failure
@pytest.mark.parametrize("sizes", [(None, 80), (80, None), (80, 80)], ids=str)
def test_a_set_with_an_index_is_old_or_new(s3, sizes, is_killed):
    path = f"s3://bucket/indexed-{sizes[0]}-{sizes[1]}-{is_killed}/model.safetensors"

    def save(value, size):
        return lambda: tc.save(path, weights(value), max_shard_size=size)

    for has_succeeded in at_every_request(s3, is_killed, save(0, sizes[0]), save(1, sizes[1])):
        found = {value for array in tc.load(path).values() for value in array.tolist()}
        assert found in ([{1}] if has_succeeded else [{0}, {1}])


@every_failure
def test_shards_of_samples_are_never_a_mixture(s3, seaweed, is_killed):
    folder = f"numbered-{is_killed}"

    def write(label, count):
        with tc.ShardWriter(f"s3://bucket/{folder}/s-%d.tar", 1, index=f"s3://bucket/{folder}/s.json") as writer:
            writer.write_rows({"cls": np.full(count, label)})

    def labels(name):
        try:
            return [sample["cls"] for sample in tc.samples(f"s3://bucket/{folder}/{name}")]
        except FileNotFoundError:
            return None

    def backups():
        """The store keeps a prefix in its listing after the last object there has gone."""
        return {
            name for name in listed(seaweed, folder) if name.endswith(".tmp") and listed(seaweed, f"{folder}/{name}")
        }

    earlier = set()
    for has_succeeded in at_every_request(s3, is_killed, lambda: write(0, 3), lambda: write(1, 2)):
        assert labels("s.json") in ([[1, 1]] if has_succeeded else [[0, 0, 0], [1, 1], None])
        present = [name for name in listed(seaweed, folder) if name.endswith(".tar")]
        assert len({label for name in present for label in labels(name)}) == 1
        if labels("s.json") is None:
            # Only a writer that was killed leaves no whole set, and then the old one lies under a hidden prefix.
            assert is_killed and [labels(f"{prefix}/s.json") for prefix in backups() - earlier] == [[0, 0, 0]]
        earlier = backups()
    assert [name for name in listed(seaweed, folder) if not name.endswith(".tmp")] == ["s-0.tar", "s-1.tar", "s.json"]
    assert backups() == earlier
