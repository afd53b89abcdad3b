"""Reads and saves reach the caller's own arrays, and change nothing else."""

import array
import io
import os
import sys
import types

import h5py
import numpy as np
import pyarrow as pa
import pytest
import torch
import zarr

import tensorcask as tc
from arrays import assert_same, is_mapped

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture
def lazy():
    tc.save("x.npy", X)
    return tc.open("x.npy")["x"]


class Copies:
    """An array that lies elsewhere, as on a device, and hands out copies."""

    def __init__(self):
        self.values, self.shape, self.dtype = np.zeros_like(X), X.shape, X.dtype

    def __array__(self, dtype=None, copy=None):
        return self.values.copy()

    def __dlpack__(self, **request):
        return self.values.copy().__dlpack__(max_version=(1, 0))

    def __dlpack_device__(self):
        return 2, 0


class Assignable(Copies):
    def __setitem__(self, index, values):
        self.values[index] = values


class Immutable(Copies):
    def __setitem__(self, index, values):
        raise TypeError("these arrays are immutable")


def test_out_is_filled_in_a_file_or_a_store(lazy):
    with h5py.File("out.h5", "w") as file:
        for out in (file.create_dataset("x", X.shape, ">f4"), zarr.zeros(X.shape, dtype="f4", chunks=(3, 3))):
            assert lazy.read(out=out) is out
            assert (out[...] == X).all()
            with pytest.raises(TypeError, match="out is"):
                lazy.read(0, out=out)
        assert lazy.read((1, 2), out=file.create_dataset("one", (), "f4"))[()] == X[1, 2]


def test_out_is_filled_on_a_device(lazy, monkeypatch):
    assert_same(lazy.read(out=Assignable()).values, X)

    class OwnKindOnly(Copies):
        def __setitem__(self, index, other):
            self.values[index] = other.on_device

    cupy = types.SimpleNamespace(ndarray=OwnKindOnly, asarray=lambda values: types.SimpleNamespace(on_device=values))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    assert_same(lazy.read(out=OwnKindOnly()).values, X)


def test_out_is_filled_through_any_protocol_that_gives_its_memory(lazy):
    for names in (["__array__"], ["__array_interface__"], ["__dlpack__", "__dlpack_device__"]):
        memory = np.zeros_like(X)
        lazy.read(out=types.SimpleNamespace(**{name: getattr(memory, name) for name in names}))
        assert_same(memory, X)
    assert lazy.read(0, out=array.array("f", [9] * 6)).tolist() == X[0].tolist()
    assert lazy.read(out=np.ma.masked_all_like(X)).tolist() == X.tolist()


def test_out_that_cannot_be_filled_is_refused(lazy):
    for out in (Copies(), Immutable(), lazy, X.tolist()):
        with pytest.raises(tc.Error, match="out is"):
            lazy.read(out=out)
    with pytest.raises(TypeError, match="meta"):
        lazy.read(out=torch.empty(4, 6, device="meta"))


READS = {
    "whole": lambda file: file["x"][...],
    "part": lambda file: file["x"][1:, ::2],
    "load": lambda file: file.load()["x"],
    "dlpack": lambda file: torch.from_dlpack(file["x"]),
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize("name", ["a.safetensors", "a.pt", "a.cask"])
def test_writing_to_a_mapped_tensor_changes_no_other_read(name, read):
    values = np.tile(X, 2000)
    tc.save(name, {"before": np.ones(5000), "x": values})
    file = tc.open(name, "torch", mmap=True)
    earlier, written = read(file), read(file)
    assert is_mapped(written.data_ptr(), name)
    written.add_(1)
    assert torch.equal(earlier + 1, written)
    assert torch.equal(read(file), earlier)
    for later in (np.asarray(file["x"]), tc.loads(tc.dumps(file["x"])), tc.load(name)["x"]):
        assert_same(later, values)


def test_mapped_tensors_of_one_load_keep_their_ties():
    tc.save("a.cask", {"x": X, "tied": X, "none": X[:0]})
    loaded = tc.load("a.cask", "torch", mmap=True)
    assert loaded["x"].data_ptr() == loaded["tied"].data_ptr()


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_mapped_file_that_was_replaced_or_removed_gives_its_old_values(read):
    tc.save("a.cask", {"x": X})
    file = tc.open("a.cask", "torch", mmap=True)
    expected = read(file).clone()
    for change in (lambda: tc.save("a.cask", {"x": -X}), lambda: os.remove("a.cask"), lambda: os.mkfifo("a.cask")):
        change()
        read(file).add_(1)
        assert torch.equal(read(file), expected)


def test_many_mapped_reads_use_up_neither_mappings_nor_descriptors():
    tc.save("a.npy", X)
    lazy, descriptors = tc.open("a.npy", mmap=True)["a"], len(os.listdir("/proc/self/fd"))
    views = [np.from_dlpack(lazy) for _ in range(17_000)]
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    assert is_mapped(views[0].ctypes.data, "a.npy")
    assert not is_mapped(views[-1].ctypes.data, "a.npy")
    assert_same(views[-1], X)
    views[:] = [np.from_dlpack(lazy)]
    views.append(np.from_dlpack(lazy))
    assert is_mapped(views[-1].ctypes.data, "a.npy")


def test_writing_to_an_export_leaves_the_callers_bytes():
    lazy = tc.open(io.BytesIO(tc.dumps({"x": X})), mmap=True)["x"]
    torch.from_dlpack(lazy).add_(1)
    assert_same(lazy[...], X)


@pytest.mark.filterwarnings("error")
def test_writing_to_a_mapped_block_changes_no_other_read():
    block = tc.TensorBlock(X.astype("f8"), tc.Labels.range("s", 4), [], tc.Labels.range("p", 6))
    tc.save("a.cask", {"block": block})
    file = tc.open("a.cask", "torch", mmap=True)
    values = file.load("block").values
    assert is_mapped(values.data_ptr(), "a.cask")
    values.add_(1)
    assert file.load("block").values.tolist() == X.tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
def test_tensors_stay_resizable(dtype):
    tensor = torch.ones(4, dtype=dtype)
    tc.save("a.cask", {"whole": tensor, "part": tensor[::2], "sparse": tensor.to_sparse()})
    tc.append("a.cask", {"whole": tensor})
    with tc.Writer("b.cask") as writer:
        writer.add("x", tensor)
    tc.open("b.cask")["x"].read(out=tensor)
    assert tensor.resize_(1000)[:4].tolist() == [1] * 4


def test_tensors_whose_memory_stays_shared_cannot_be_resized():
    column, values, note = torch.ones(4), torch.ones(4, 1), torch.ones(4)
    shared = pa.array(tc.to_arrow(column))
    tc.TensorBlock(values, tc.Labels.range("s", 4), [], tc.Labels.range("p", 1))
    with tc.Writer("a.cask", metadata={"note": note}):
        for tensor in (column, values, note):
            with pytest.raises(RuntimeError, match="not resizable"):
                tensor.untyped_storage().resize_(0)
    assert shared.to_pylist() == [1] * 4


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mmap", [False, True])
def test_quantization_aware_training_starts_from_saved_and_from_loaded_buffers(mmap):
    saved, loaded = (torch.ao.quantization.default_per_channel_weight_fake_quant() for _ in range(2))
    tc.save("start.safetensors", saved.state_dict())
    state = saved.state_dict()
    state.update(tc.load("start.safetensors", "torch", mmap=mmap))
    loaded.load_state_dict(state, assign=True)
    assert torch.equal(saved(torch.from_numpy(X)), loaded(torch.from_numpy(X)))
    assert loaded.activation_post_process.max_val.tolist() == X.max(1).tolist()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_distributed_tensor_is_refused(lazy, monkeypatch):
    from torch.distributed._functional_collectives import AsyncCollectiveTensor
    from torch.distributed._shard import sharded_tensor, sharding_spec
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        distributed = distribute_tensor(torch.from_numpy(X), init_device_mesh("cpu", (1,)), [Shard(0)])
        sharded = sharded_tensor.ones(sharding_spec.ChunkShardingSpec(0, ["rank:0/cpu"]), 4, 6)
        for tensor, way_out in [
            (distributed, "full_tensor"),
            (torch.nn.Parameter(distributed), "full_tensor"),
            (sharded, "gather"),
        ]:
            with pytest.raises(TypeError, match=f'"w": .*{way_out}'):
                tc.dumps({"w": tensor})
            with pytest.raises(TypeError, match=way_out):
                lazy.read(out=tensor)
        for whole in (distributed.full_tensor(), AsyncCollectiveTensor(torch.from_numpy(X))):
            assert_same(tc.loads(tc.dumps(whole, "npy")), X)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore")
def test_tensors_without_values_of_their_own_are_refused():
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *arguments):
            raise NotImplementedError

    freed, shrunk = torch.ones(4), torch.ones(4, 4).T
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(60)
    cases = {
        "Wrapper": torch.Tensor._make_wrapper_subclass(Wrapper, (4,)),
        "MaskedTensor": torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])),
        "run its module": torch.nn.LazyLinear(2).weight,
        "no memory": freed,
        "has no memory": shrunk,
        "complex32": torch.zeros(2, dtype=torch.complex32),
    }
    for cause, tensor in cases.items():
        with pytest.raises(TypeError, match=f'"w": .*{cause}'):
            tc.dumps({"w": tensor})
    with pytest.raises(TypeError, match="no memory"):
        torch.vmap(tc.dumps)(torch.ones(2, 2))


def test_a_subclass_with_plain_memory_is_saved():
    class Image(torch.Tensor):
        pass

    assert_same(tc.loads(tc.dumps(torch.from_numpy(X).as_subclass(Image), "npy")), X)
