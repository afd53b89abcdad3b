"""Sets of more files than the process may have open."""

import contextlib
import gzip
import io
import json
import os
import resource
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy
import torch

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
COUNT = 150


@contextlib.contextmanager
def few_descriptors():
    """Leaves room for some 50 more open files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    lowered = len(os.listdir("/dev/fd")) + 50
    assert lowered < COUNT
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowered, hard))
    try:
        yield
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == (lowered, hard)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def indexed(ending, save, count=COUNT, stem="m"):
    files = {f"t{n}": f"{stem}-{n + 1:05}-of-{count:05}.{ending}" for n in range(count)}
    for n, (name, file) in enumerate(files.items()):
        save({name: np.float32([n])}, file)
    Path(f"{stem}.{ending}.index.json").write_text(json.dumps({"weight_map": files}))
    return f"{stem}.{ending}.index.json"


def safetensors_set(**options):
    return indexed("safetensors", safetensors.numpy.save_file, **options)


def torch_set():
    return indexed("bin", lambda arrays, file: torch.save({k: torch.from_numpy(v) for k, v in arrays.items()}, file))


def gguf_set():
    writer = gguf.GGUFWriter(Path("m.gguf"), "llama", split_max_tensors=1)
    for n in range(COUNT):
        writer.add_tensor(f"t{n}", np.float32([n]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return f"m-00001-of-{COUNT:05}.gguf"


def tar_set():
    with tc.ShardWriter("s-%d.tar", max_samples=1, index="s.json") as writer:
        writer.write_rows({"x": np.arange(COUNT, dtype=np.float32)[:, None]})
    return "s.json"


def many_inputs():
    for n in range(COUNT):
        np.save(f"t{n}.npy", np.float32([n]))
    return [f"t{n}.npy" for n in range(COUNT)]


@pytest.mark.filterwarnings("ignore::tensorcask.LossWarning")
@pytest.mark.parametrize("make", [safetensors_set, torch_set, gguf_set, tar_set, many_inputs])
def test_they_convert(cli, make):
    source = make()
    with few_descriptors():
        tc.convert(source, "python.npz")
        cli("convert", *np.atleast_1d(source), "command.npz")
    for result in ("python.npz", "command.npz"):
        assert [array.item() for array in np.load(result).values()] == list(range(COUNT))


def test_a_set_converts_onto_itself():
    index = safetensors_set()
    with few_descriptors():
        tc.convert("m.safetensors", "m.safetensors", max_shard_size=8, dtype="float64", sync=False)
        assert [array.item() for array in tc.load(index).values()] == list(range(COUNT))


def test_samples_come_from_all_shards():
    index = tar_set()
    with few_descriptors():
        assert tc.Dataset(index)[:]["x.npy"].ravel().tolist() == list(range(COUNT))
        assert len(list(tc.samples(index, shuffle=COUNT))) == COUNT


def test_files_that_are_unpacked_to_disk_share_a_descriptor():
    for n in range(3):
        array = io.BytesIO()
        np.save(array, np.full(17 << 20, n, np.uint8))
        Path(f"t{n}.npy.gz").write_bytes(gzip.compress(array.getvalue(), 1))
    names = many_inputs()
    with few_descriptors():
        held = [tc.open(name) for name in names]
        before = len(os.listdir("/dev/fd"))
        unpacked = [tc.open(f"t{n}.npy.gz")[f"t{n}"] for n in range(3)]
        assert len(os.listdir("/dev/fd")) <= before + 1
        assert [tensor[[0, -1]].tolist() for tensor in unpacked] == [[0, 0], [1, 1], [2, 2]]
        assert held[-1][f"t{COUNT - 1}"][0] == COUNT - 1


def test_a_replaced_shard_is_an_error_and_an_ordinary_set_keeps_its_contents():
    def replace(file, name):
        """By a file of the same size and time, which may well get the same inode."""
        old = os.stat(file)
        os.remove(file)
        safetensors.numpy.save_file({name: np.float32([-1])}, file)
        os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))

    indexes = safetensors_set(), safetensors_set(count=10, stem="small")
    with few_descriptors():
        large, ordinary = (tc.open(index, verify=False) for index in indexes)
        replace(f"m-00001-of-{COUNT:05}.safetensors", "t0")
        os.remove(f"m-00002-of-{COUNT:05}.safetensors")
        for n in range(10):
            replace(f"small-{n + 1:05}-of-00010.safetensors", f"t{n}")
        os.chdir("/")
        for name in ("t0", "t1"):
            with pytest.raises(tc.Error, match=r"replaced.*ulimit -n"):
                large[name].read()
        assert large["t2"][0] == 2
        assert [array.item() for array in ordinary.load().values()] == list(range(10))
