"""tc.torch.ShardDataset under real DataLoaders."""

import copy
import itertools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import distributed
from torch.utils.data import DataLoader

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SIZES = [31, 2, 0, 17, 9]
SHARDS = "{0,1,2}.tar::{3,4}.tar.gz"


@pytest.fixture(autouse=True)
def uneven_shards(in_tmp_path):
    for number, rows in enumerate(np.split(np.arange(sum(SIZES)), np.cumsum(SIZES)[:-1])):
        with tc.ShardWriter(f"{number}.tar" + ".gz" * (number > 2)) as writer:
            writer.write_rows({"x": np.stack([rows, -rows], 1), "cls": rows})


def labels(batches):
    return [torch.as_tensor(batch["cls"]).tolist() for batch in batches]


def train(rank):
    """One rank. Each step is a collective call, which fails if the other rank has fewer steps."""
    distributed.init_process_group("gloo", f"file://{os.path.abspath('store')}", rank=rank, world_size=2)

    def start(**options):
        dataset = tc.torch.ShardDataset(SHARDS, batch_size=4, shuffle=6, seed=1)
        return dataset, DataLoader(dataset, batch_size=None, num_workers=2, multiprocessing_context="fork", **options)

    def steps(dataset, loader):
        for batch in dataset.track(loader):
            distributed.all_reduce(torch.ones(1))
            assert torch.equal(batch["x.npy"][:, 1], -batch["cls"])
            yield batch["cls"].tolist(), dataset.state_dict()

    (dataset, loader), epochs, resumed = start(persistent_workers=True), [], {}
    for epoch in range(2):
        dataset.set_epoch(epoch)
        epochs.append(list(steps(dataset, loader)))
    for done in (3, 4, 7):
        dataset, loader = start()
        dataset.load_state_dict(json.loads(json.dumps(epochs[0][done - 1][1])))
        resumed[done] = []
        for epoch in range(dataset.epoch, 2):
            dataset.set_epoch(epoch)
            resumed[done] += steps(dataset, loader)
    print(json.dumps({"epochs": epochs, "resumed": resumed, "len": len(loader)}))
    distributed.destroy_process_group()


@pytest.mark.parametrize("persistent", [False, True])
def test_only_the_first_pass_after_a_state_is_short(persistent):
    dataset = tc.torch.ShardDataset(SHARDS, batch_size=4)
    loader = DataLoader(dataset, None, num_workers=2, multiprocessing_context="fork", persistent_workers=persistent)
    batches, states = zip(*((batch, dataset.state_dict()) for batch in dataset.track(loader)), strict=True)
    dataset.load_state_dict(states[4])
    assert labels(loader) == labels(batches[5:])
    assert labels(loader) == labels(dataset.track(loader)) == labels(batches)


def test_two_ranks_of_two_workers_split_evenly_and_resume():
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    processes = [subprocess.Popen([sys.executable, __file__, rank], stdout=-1, env=environment) for rank in "01"]
    try:
        ranks = [json.loads(process.communicate(timeout=120)[0].splitlines()[-1]) for process in processes]
    finally:
        for process in processes:
            process.kill()
    orders = []
    for epoch in range(2):
        steps = [rank["epochs"][epoch] for rank in ranks]
        assert [[len(batch) for batch, _ in rank] for rank in steps] == [[4] * 7] * 2
        assert [state for _, state in steps[0]] == [state for _, state in steps[1]]
        orders.append([label for rank in steps for batch, _ in rank for label in batch])
        assert len(set(orders[-1])) == 56
    assert orders[0] != orders[1]
    for rank in ranks:
        assert rank["len"] == 7
        for done, rest in rank["resumed"].items():
            assert rest == rank["epochs"][0][int(done) :] + rank["epochs"][1]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_that_makes_the_batches_resumes_too(workers):
    def start():
        dataset = tc.torch.ShardDataset(SHARDS, shuffle=5, rank=1, world_size=2)
        return dataset, DataLoader(dataset, batch_size=4, num_workers=workers)

    dataset, loader = start()
    whole = labels(loader)
    assert sum(map(len, whole)) == len(dataset) == 29
    first = labels(itertools.islice(dataset.track(loader), 3))
    state = dataset.state_dict()
    dataset, loader = start()
    dataset.load_state_dict(state)
    assert first + labels(dataset.track(loader)) == whole
    assert labels(dataset.track(loader)) == whole


def test_a_position_that_cannot_be_known_or_kept_is_refused():
    dataset = tc.torch.ShardDataset(SHARDS, batch_size=4)
    whole = labels(dataset)
    assert labels(itertools.islice(dataset, 2)) == whole[:2]
    state, other = dataset.state_dict(), copy.deepcopy(dataset)
    other.load_state_dict(state)
    with pytest.raises(ValueError, match="number of workers must be 1"):
        next(other.track(DataLoader(other, batch_size=None, num_workers=2)))
    assert labels(other) == whole[2:]
    with pytest.raises(ValueError, match="seed 0"):
        tc.torch.ShardDataset(SHARDS, batch_size=4, seed=1).load_state_dict(state)
    dataset.set_epoch(1)
    assert len(labels(DataLoader(dataset, batch_size=None, num_workers=1))) == len(whole)
    with pytest.raises(ValueError, match="track"):
        dataset.state_dict()


def test_a_cut_shard_is_an_error_or_leaves_the_ranks_even():
    os.truncate("0.tar", 10 * 2048 + 600)
    with pytest.raises(tc.Error, match=r"0\.tar: .*truncated"):
        tc.torch.ShardDataset(SHARDS)
    with pytest.warns(tc.LossWarning, match="truncated"):
        ranks = [tc.torch.ShardDataset(SHARDS, 2, rank=rank, world_size=2, skip_damaged=True) for rank in (0, 1)]
    assert [len(labels(rank)) for rank in ranks] == [9, 9]


if __name__ == "__main__":
    train(int(sys.argv[1]))
