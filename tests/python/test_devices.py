"""The way to and from a GPU, run on the CPU with copies that happen only when they are waited for."""

import threading
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import tensorcask as tc
from tensorcask import _devices, _torch_slots

BUFFER = 1 << 12


@pytest.fixture
def link(monkeypatch):
    class LateLink(_devices.Link):
        queue, lock, buffers, copied = [], threading.Lock(), [], 0

        def buffer(self, size):
            self.buffers.append(size)
            return torch.full((size,), 0xAB, dtype=torch.uint8)

        def copy(self, pairs):
            batch = list(pairs)
            self.queue.append(batch)

            def wait():
                with self.lock:
                    while any(queued is batch for queued in self.queue):
                        for target, values in self.queue.pop(0):
                            target.copy_(values)
                            LateLink.copied += values.nbytes

            return wait

    monkeypatch.setattr(_devices, "Link", LateLink)
    monkeypatch.setattr(_devices, "BUFFER_BYTES", BUFFER)
    for module in (_devices, _torch_slots):
        monkeypatch.setattr(module, "is_off_host", lambda device: True)
    yield LateLink
    assert not LateLink.queue


def weights():
    generator, rng = torch.Generator().manual_seed(0), np.random.default_rng(0)
    dtypes = [torch.float32, torch.bfloat16, torch.float64, torch.int8, torch.bool, torch.float8_e4m3fn]
    shapes = [(), (0, 3), (1,), (BUFFER,), (BUFFER + 1,), (97, 131), *rng.integers(1, 30, (30, 2)).tolist()]
    return {
        f"w{n}": (torch.randn(shape, generator=generator) * 9).to(dtypes[n % len(dtypes)])
        for n, shape in enumerate(shapes)
    }


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(found[name].double(), tensor.double()), name


@pytest.mark.parametrize(
    ("name", "options"),
    [("m.safetensors", {}), ("m.pt", {}), ("m.cask", {"compression": "auto"}), ("m.cask", {"chunks": (16, 16)})],
)
def test_a_model_goes_there_and_back_through_two_buffers(link, tmp_path, name, options):
    expected = weights()
    size = sum(tensor.nbytes for tensor in expected.values())
    tc.save(tmp_path / name, expected, **options)
    assert link.copied >= size

    link.buffers.clear()
    link.copied = 0
    assert_same(tc.load(tmp_path / name, "torch", device="cpu"), expected)
    assert (link.buffers, link.copied) == ([BUFFER] * 2, size)

    target = {key: torch.zeros_like(tensor) for key, tensor in expected.items()}
    tc.load_into(tmp_path / name, target)
    assert_same(target, expected)
    assert link.copied == 2 * size


@pytest.mark.parametrize("side", [3, 20])
def test_other_layouts_and_casts(link, tmp_path, side):
    values = torch.arange(2.0 * 3 * side * side).reshape(2, 3, side, side)
    views = {
        "channels_last": values.contiguous(memory_format=torch.channels_last),
        "permuted": values.permute(3, 0, 2, 1),
        "gaps": values[..., ::2],
        "offset": values[1:],
        "conjugate": torch.complex(values, values).conj(),
    }
    tc.save(tmp_path / "m.pt", views)
    assert all(torch.equal(tensor, views[key]) for key, tensor in torch.load(tmp_path / "m.pt").items())
    target = {"channels_last": torch.zeros_like(views["channels_last"], dtype=torch.float64)}
    tc.load_into(tmp_path / "m.pt", target, strict=False)
    assert torch.equal(target["channels_last"], values.double())


def test_ties_sparse_tensors_and_scalars_survive(link, tmp_path):
    weight = torch.randn(40, 40)
    tc.save(tmp_path / "m.pt", {"a": weight, "b": weight.detach(), "s": torch.eye(3).to_sparse(), "step": 7})
    for loaded in (torch.load(tmp_path / "m.pt"), tc.load(tmp_path / "m.pt", "torch", device="cpu")):
        assert loaded["a"].data_ptr() == loaded["b"].data_ptr()
        assert torch.equal(loaded["a"], weight) and torch.equal(loaded["s"].to_dense(), torch.eye(3))
        assert loaded["step"] == 7


def test_the_checksum_of_a_tensor_larger_than_the_buffers_is_checked(link, tmp_path):
    np.savez(tmp_path / "m.npz", w=np.ones(10 * BUFFER, np.uint8))
    damaged = bytearray((tmp_path / "m.npz").read_bytes())
    damaged[5 * BUFFER] = 2
    (tmp_path / "m.npz").write_bytes(damaged)
    assert zipfile.ZipFile(tmp_path / "m.npz").testzip()
    with pytest.raises(tc.Error, match=r"(?i)checksum|crc"):
        tc.load(tmp_path / "m.npz", "torch", device="cpu")


def test_a_dtype_that_torch_lacks_is_named(link, tmp_path):
    np.savez(tmp_path / "m.npz", labels=np.array(["a", "b"]))
    with pytest.raises(TypeError, match=r"labels.*torch cannot hold"):
        tc.load(tmp_path / "m.npz", "torch", device="cpu")


def test_a_background_save_and_a_writer_take_the_values_at_once(link, tmp_path):
    weight = torch.zeros(100, 100)
    saving = tc.save_async(tmp_path / "a.safetensors", {"w": weight})
    assert link.copied == weight.nbytes
    with tc.Writer(tmp_path / "b.safetensors") as writer:
        writer.add("w", weight)
        weight += 1
    saving.result()
    for name in ("a", "b"):
        assert not safetensors.torch.load_file(tmp_path / f"{name}.safetensors")["w"].any()
