"""Who owns which memory: copies, ties, mappings, DLPack and torch."""

import array
import ctypes
import gc
import io
import os
import sys
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch

import tensorcask as tc
from arrays import ML, PLAIN, SHARED_ML, assert_same, is_mapped, random_array

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(24, dtype=np.float32).reshape(4, 6)
READ_ONLY, IS_COPIED = 1, 2


def test_arrays_cross_without_a_copy():
    big = np.ones((1024, 1024), np.float32)
    tensor = torch.ones(1024, 1024, dtype=torch.bfloat16)
    tc.dumps(tensor[0])
    tracemalloc.start()
    tc.save("a.safetensors", {"t": big.T, "s": big[::-2], "torch": tensor.T, "dlpack": Exporter(tensor)})
    tc.load("a.safetensors")
    tc.load("a.safetensors", "torch")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < big.nbytes / 10


def test_saving_lets_go_of_the_arrays():
    saved = X.copy()
    alive = weakref.ref(saved)
    tc.save("a.npy", saved)
    del saved
    assert alive() is None


def test_loaded_arrays_are_writable_and_independent():
    data = bytearray(tc.dumps(X, "npy"))
    tc.save("a.npy", X)
    for loaded in (tc.load("a.npy"), tc.open("a.npy")["a"][...], tc.loads(data)):
        loaded += 1
    assert_same(tc.load("a.npy"), X)
    assert_same(tc.loads(data), X)
    data.clear()


def test_equal_views_are_saved_as_tied():
    big = np.arange(10_000.0)
    data = tc.dumps({"a": big, "b": big, "view": big[:], "copy": big.copy()})
    assert len(data) < 2.1 * big.nbytes
    back = tc.loads(data)
    assert [np.shares_memory(back["a"], back[name]) for name in ("b", "view", "copy")] == [True, True, False]
    tensors = tc.loads(data, "torch", device="meta")
    assert tensors["a"] is tensors["b"] is not tensors["copy"]


def test_temporaries_at_one_address_are_not_tied():
    class Fresh:
        def __init__(self, value):
            self.value = value

        def __array__(self, dtype=None, copy=None):
            return np.full(4, self.value, ">i4")

    assert [x[0] for x in tc.loads(tc.dumps([Fresh(n) for n in range(9)]))] == list(range(9))


def test_mapping_gives_views_and_loads_the_rest():
    tc.save("a.npz", {"x": X})
    tc.save("b.npz", {"x": np.zeros(1000)}, compression=True)
    view, loaded = tc.load("a.npz", mmap=True)["x"], tc.load("b.npz", mmap=True)["x"]
    assert (view.flags.writeable, loaded.flags.writeable, memoryview(view).readonly) == (False, True, True)
    with pytest.raises(ValueError):
        view.flags.writeable = True
    data = tc.dumps(X, "npy")
    assert np.shares_memory(tc.loads(data, mmap=True), np.frombuffer(data, "u1"))


def test_misaligned_tensors_are_viewed_by_numpy_and_copied_for_others():
    header = b'{"x":{"dtype":"F32","shape":[4,6],"data_offsets":[0,96]}}'
    with open("a.safetensors", "wb") as file:
        file.write(len(header).to_bytes(8, "little") + header + X.tobytes())
    lazy = tc.open("a.safetensors", mmap=True)["x"]
    assert (lazy[:].flags.aligned, lazy[:].flags.writeable) == (False, False)
    assert_same(tc.loads(tc.dumps(lazy[:].T, compression="auto")), X.T)
    for tensor in (torch.from_dlpack(lazy), tc.load("a.safetensors", "torch", mmap=True)["x"]):
        assert tensor.data_ptr() % 4 == 0
        assert_same(tensor, X)


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors", "a.cask"])
def test_saving_over_a_mapped_file(name):
    big = np.arange(100_000)
    tc.save(name, {"x": big})
    views = tc.load(name, mmap=True)
    tc.save(name, {"y": views["x"][::-1]})
    assert_same(tc.load(name)["y"], big[::-1])
    tc.save(name, {"small": X})
    os.remove(name)
    assert_same(views["x"], big)


def resident_bytes():
    if sys.platform != "linux":
        return int(os.popen(f"ps -o rss= -p {os.getpid()}").read()) * 1024
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_one_small_tensor_does_not_keep_the_model():
    tc.save("a.safetensors", {str(n): np.full(1 << 20, n, np.uint8) for n in range(64)})
    model = tc.load("a.safetensors")
    gc.collect()
    full, kept = resident_bytes(), model["30"]
    del model
    assert full - resident_bytes() > 56 << 20
    assert (kept == 30).all()


class Exporter:
    """An array that has only DLPack."""

    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **request):
        return self.inner.__dlpack__(**request)

    def __dlpack_device__(self):
        return self.inner.__dlpack_device__()


class LegacyExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__()


def same_tensors(got, expected):
    flat = [tensor.contiguous().view(torch.uint8) for tensor in (got, expected)]
    return (got.dtype, got.shape) == (expected.dtype, expected.shape) and torch.equal(*flat)


@pytest.mark.parametrize("dtype", PLAIN + SHARED_ML, ids=str)
def test_torch_takes_and_gives_every_dtype(dtype):
    values = random_array(dtype, (3, 4))
    tensor = torch.frombuffer(bytearray(values.tobytes()), dtype=getattr(torch, dtype.name)).reshape(3, 4)
    for given in (tensor.T, Exporter(tensor.T), LegacyExporter(tensor.T)):
        assert_same(tc.loads(tc.dumps(given)), values.T)
    tc.save("a.cask", values)
    lazy = tc.open("a.cask", "torch")["a"]
    gotten = [tc.load("a.cask", "torch", device="cpu"), lazy[:], lazy.read(out=torch.empty_like(tensor))]
    for got in (*gotten, torch.from_dlpack(lazy), torch.from_dlpack(LegacyExporter(lazy))):
        assert same_tensors(got, tensor)


@pytest.mark.parametrize("dtype", ML, ids=str)
def test_dlpack_carries_the_types_of_ml_dtypes(dtype):
    values = random_array(dtype, (5,))
    tc.save("a.cask", values)
    assert_same(tc.loads(tc.dumps(Exporter(tc.open("a.cask", mmap=True)["a"]))), values)


def dlpack_flags(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return ctypes.c_uint64.from_address(address + 8 + 2 * ctypes.sizeof(ctypes.c_void_p)).value


def test_dlpack_marks_views_and_copies():
    tc.save("a.npy", X)
    plain, mapped = tc.open("a.npy")["a"], tc.open("a.npy", mmap=True)["a"]
    assert dlpack_flags(plain.__dlpack__(max_version=(1, 0))) == IS_COPIED
    assert dlpack_flags(mapped.__dlpack__(max_version=(1, 0))) == READ_ONLY
    view = np.from_dlpack(mapped)
    assert is_mapped(view.ctypes.data, "a.npy")
    # The legacy form cannot say read-only, so it gets a copy.
    copy = np.from_dlpack(LegacyExporter(mapped))
    assert not is_mapped(copy.ctypes.data, "a.npy")
    with pytest.raises(BufferError):
        plain.__dlpack__(copy=False)


def test_buffers_are_saved_as_arrays():
    back = tc.loads(tc.dumps([array.array("h", [1, 2]), memoryview(X)[::2], bytearray(b"ab")]))
    assert_same(back[0], np.int16([1, 2]))
    assert_same(back[1], X[::2])
    assert back[2] == b"ab"


def test_torch_tensors_in_any_state_are_saved_by_value():
    z = torch.tensor([1 + 2j, 3 - 4j])
    given = [torch.nn.Parameter(torch.ones(2)) * 2, z.conj(), z.conj().imag, torch.tensor(3, dtype=torch.bfloat16)]
    given += [torch.arange(24.0).reshape(1, 2, 3, 4).to(memory_format=torch.channels_last), torch.ones(1).expand(3)]
    for got, expected in zip(tc.loads(tc.dumps(given), "torch"), given, strict=True):
        assert got.dtype == expected.dtype
        assert torch.equal(got, expected)
    with pytest.raises(TypeError, match=r'"w": .* meta'):
        tc.dumps({"w": torch.empty(1, device="meta")})
    with pytest.raises(TypeError, match=r'"w": torch cannot hold'):
        tc.loads(tc.dumps({"w": np.array(["a"])}), "torch")


def test_a_module_goes_out_and_comes_back():
    def make():
        return torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).to(torch.bfloat16)

    first, second, third = make(), make(), make()
    tc.save("a.safetensors", first.state_dict())
    second.load_state_dict(tc.load("a.safetensors", "torch"))
    tc.open("a.safetensors")["0.weight"].read(out=third[0].weight)
    assert torch.equal(first[0].weight, second[0].weight)
    assert torch.equal(first[0].weight, third[0].weight)
    with pytest.raises(TypeError, match="out is"):
        tc.open("a.safetensors")["0.weight"].read(out=torch.empty(2, 3))


def test_mapped_torch_tensors_are_copied_on_write():
    tc.save("a.npy", X)
    lazy = tc.open("a.npy", "torch", mmap=True)["a"]
    view = lazy[:]
    assert is_mapped(view.data_ptr(), "a.npy")
    assert_same(lazy[::-1], X[::-1])
    tc.load("a.npy", "torch", mmap=True).add_(1)
    assert_same(tc.load("a.npy"), X)
    data = tc.dumps(X, "npy")
    tc.loads(data, "torch", mmap=True).add_(1)
    tc.load(io.BytesIO(data), "torch", mmap=True).add_(1)
    assert_same(tc.loads(data), X)


def test_dtypes_are_named_in_any_way():
    tc.save("a.npy", X)
    for dtype in ("bf16", ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16), torch.bfloat16):
        assert tc.load("a.npy", dtype=dtype).dtype == ml_dtypes.bfloat16
    assert tc.load("a.npy", dtype="float").dtype == np.float64
