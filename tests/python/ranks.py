"""What the ranks of test_dcp.py do: real processes, with gloo on loopback, in the working directory.

`python ranks.py` forks one group after the other, so that torch is imported once. Under torchrun, name one job.
"""

import json
import multiprocessing.connection
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed._shard.sharded_tensor import Shard as LocalShard
from torch.distributed._shard.sharded_tensor import ShardMetadata, init_from_local_shards
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tensorcask as tc

# Boxes that form no grid, each with its rank.
TABLE = [([0, 0], [2, 5], 0), ([2, 0], [4, 2], 1), ([2, 2], [1, 3], 0), ([3, 2], [3, 3], 3)]


def whole_tensors():
    generator = torch.Generator().manual_seed(1)
    shapes = {"rows": (7, 3), "columns": (4, 5), "grid": (5, 7), "twice": (9, 2), "hybrid": (3, 4, 2), "few": (1, 6)}
    return {name: torch.randn(shape, generator=generator) for name, shape in (shapes | {"table": (6, 5)}).items()}


def spread(tensors, mesh):
    placements = {
        "rows": [Replicate(), Shard(0)],
        "columns": [Shard(1), Replicate()],
        "grid": [Shard(0), Shard(1)],
        "twice": [Shard(0), Shard(0)],
        "hybrid": [Shard(2), Shard(1)],
        "few": [Shard(0), Shard(1)],
    }
    return {name: distribute_tensor(tensors[name], mesh, placements[name]) for name in placements}


def sharded_table(table):
    shards = [
        LocalShard(
            table[top : top + rows, left : left + columns].clone(),
            ShardMetadata([top, left], [rows, columns], f"rank:{rank}/cpu"),
        )
        for (top, left), (rows, columns), rank in TABLE
        if rank == dist.get_rank()
    ]
    return init_from_local_shards(shards, *table.shape)


def network(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(
        nn.Embedding(11, 8), nn.Linear(8, 12), nn.GELU(), nn.Linear(12, 8), nn.Linear(8, 11, bias=False)
    )
    model[4].weight = model[0].weight
    return model


def trainee(seed):
    model, mesh = network(seed), init_device_mesh("cpu", (dist.get_world_size(),))
    fully_shard(model[1], mesh=mesh)
    fully_shard(model, mesh=mesh)
    return model, torch.optim.AdamW(model.parameters(), lr=0.05)


def train(model, optimizer, steps):
    """The loss of each step, over a batch that is the same for any number of ranks."""
    losses = []
    for step in steps:
        batch = torch.randint(11, (2, 12), generator=torch.Generator().manual_seed(step))
        tokens, labels = batch.chunk(dist.get_world_size(), dim=1)[dist.get_rank()]
        loss = nn.functional.cross_entropy(model(tokens), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        dist.all_reduce(loss := loss.detach())
        losses.append(loss.item() / dist.get_world_size())
    return losses


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def report(name, value):
    if dist.get_rank() == 0:
        Path(f"{name}.json").write_text(json.dumps(value))


def start():
    model, optimizer = trainee(0)
    train(model, optimizer, range(3))
    dcp.save(state_of(model, optimizer) | {"step": 3}, checkpoint_id="run")
    report("uninterrupted", train(model, optimizer, range(3, 6)))
    if dist.get_rank() == 0:
        tc.convert("run", "run.cask")
        tc.convert("run.cask", "ours", format="dcp")
        tc.convert("run", "run.safetensors", max_shard_size=2000)
        tc.save("large.safetensors", {"x": torch.arange(3 << 20, dtype=torch.float32).view(3072, 1024)})


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def resume():
    losses = {}
    for source in ("torch run", "torch ours", "tc run", "tc run.cask", "tc run.safetensors"):
        loader, path = source.split()
        model, optimizer = trainee(1)
        state = state_of(model, optimizer) | {"step": 0}
        dcp.load(state, checkpoint_id=path) if loader == "torch" else tc.load_into(path, state)
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        losses[source] = train(model, optimizer, range(state["step"], 6))
    with torch.device("meta"):
        model = network(1)
    fully_shard(model, mesh=(mesh := init_device_mesh("cpu", (3,))))
    tc.load_into("run", model, root="model")
    losses["meta"] = train(model, torch.optim.SGD(model.parameters()), [3])
    report("resumed", losses)

    large = distribute_tensor(torch.zeros(3072, 1024, dtype=torch.float64), mesh, [Shard(0)])
    before = bytes_read()
    tc.load_into("large.safetensors", {"x": large})
    report("bytes read", bytes_read() - before)
    assert torch.equal(large.full_tensor().view(-1), torch.arange(3 << 20, dtype=torch.float64))


def layouts():
    whole, mesh = whole_tensors(), init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    tensors = spread(whole, mesh)
    state = tensors | {"table": sharded_table(whole["table"]), "step": 7}
    dcp.save(state, checkpoint_id="plain")
    dcp.save(state, storage_writer=dcp.FileSystemWriter("threads", thread_count=2))
    dcp.save(state, storage_writer=dcp.FileSystemWriter("zstd", _extensions=[ZStandard()]))
    dcp.save(state | {"rank": dist.get_rank()}, checkpoint_id="apart", use_collectives=False)
    as_safetensors = dcp.FileSystemWriter("pieces", serialization_format=SerializationFormat.SAFETENSORS)
    dcp.save(tensors | {"step": 7}, storage_writer=as_safetensors)
    numbers = {name: 1 + at % 2 for at, name in enumerate(tensors)}
    dcp.save(tensors, storage_writer=dcp.HuggingFaceStorageWriter("hub", numbers, save_distributed=True))
    dist.barrier()

    for path in ("plain", "zstd"):
        zeros = {name: torch.zeros_like(tensor) for name, tensor in whole.items()}
        target = spread(zeros, DeviceMesh("cpu", mesh.mesh.T)) | {"table": sharded_table(zeros["table"])}
        tc.load_into(path, target, strict=False)
        for shard, saved in zip(target.pop("table").local_shards(), state["table"].local_shards(), strict=True):
            assert torch.equal(shard.tensor, saved.tensor)
        assert all(torch.equal(tensor.full_tensor(), whole[name]) for name, tensor in target.items())

    # FSDP2 over tensor parallelism cuts one axis twice, in the other order.
    def parallel(seed):
        model = network(seed)[1:4]
        parallelize_module(model, mesh["tensor"], {"1": ColwiseParallel(), "3": RowwiseParallel()})
        return fully_shard(model, mesh=mesh["data"])

    dcp.save(parallel(2).state_dict(), checkpoint_id="two ways")
    tc.load_into("two ways", model := parallel(3))
    for name, tensor in network(2)[1:4].state_dict().items():
        assert isinstance(loaded := model.get_parameter(name), DTensor) and torch.equal(loaded.full_tensor(), tensor)
        assert torch.equal(tc.load("two ways", "torch")[name], tensor)


def run_rank(job, rank, size):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(f"{job.__name__}.store", size), rank=rank, world_size=size)
    job()
    dist.barrier()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if len(sys.argv) > 1:
        dist.init_process_group("gloo")
        globals()[sys.argv[1]]()
        dist.destroy_process_group()
        sys.exit()
    # What a first optimizer would import, in each rank.
    import torch._dynamo

    for job, size in ((start, 2), (resume, 3), (layouts, 4)):
        context = multiprocessing.get_context("fork")
        ranks = [context.Process(target=run_rank, args=(job, rank, size), daemon=True) for rank in range(size)]
        for process in ranks:
            process.start()
        while running := [process.sentinel for process in ranks if process.exitcode is None]:
            multiprocessing.connection.wait(running)
            assert not any(process.exitcode for process in ranks), job.__name__
