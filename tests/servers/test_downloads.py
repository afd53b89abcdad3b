"""Large loads of plain tensors, which go from the connections straight into the result."""

import itertools

import numpy as np
import pytest
from faulty_proxy import Answer, Reset

import tensorcask as tc


@pytest.fixture(scope="module")
def arrays(site):
    rng = np.random.default_rng(0)
    sizes = [*rng.integers(0, 300_000, 60), 0, 1, 9 << 20, 17 << 20]
    arrays = {f"t{n}": np.frombuffer(rng.bytes(size), np.uint8) for n, size in enumerate(rng.permutation(sizes))}
    tc.save(site / "plain.safetensors", arrays)
    return arrays


@pytest.mark.parametrize("seed", range(3))
def test_any_choice_of_tensors_arrives_despite_resets(web, arrays, seed):
    rng = np.random.default_rng(seed)
    names = [name for name, array in arrays.items() if array.size > 10 << 20 or rng.random() < 0.6]
    web.fault = lambda seen: Reset(100_001) if 0 < seen.number < 4 else None
    loaded = tc.load(f"{web.url}/plain.safetensors", only=names, threads=seed + 1)
    assert sorted(loaded) == sorted(names)
    assert all(np.array_equal(loaded[name], arrays[name]) for name in names)
    assert web.sent < sum(arrays[name].size for name in names) + (2 << 20)


def test_the_requests_cover_the_tensors_exactly(web, site, arrays):
    tc.load(f"{web.url}/plain.safetensors")
    ranges = sorted(tuple(map(int, seen.headers["range"][6:].split("-"))) for seen in web.seen[1:])
    size = (site / "plain.safetensors").stat().st_size
    assert (ranges[0][0], ranges[-1][1] + 1) == (size - sum(array.size for array in arrays.values()), size)
    assert all(first[1] + 1 == second[0] for first, second in itertools.pairwise(ranges))


def test_overlapping_views_each_get_their_bytes(web, arrays):
    name = max(arrays, key=lambda name: arrays[name].size)
    lazy = tc.open(f"{web.url}/plain.safetensors")[name]
    assert np.array_equal(lazy[5:-5], arrays[name][5:-5])
    first, second = np.empty(lazy.size - 7, np.uint8), np.empty(lazy.size - 9, np.uint8)
    tc._native.read_all_into([(lazy._handle.slice(np.s_[7:]), first), (lazy._handle.slice(np.s_[:-9]), second)])
    assert np.array_equal(first, arrays[name][7:]) and np.array_equal(second, arrays[name][:-9])


def test_a_refusal_names_the_file_and_the_tensor(web, arrays):
    web.fault = lambda seen: Answer(403) if seen.number == 2 else None
    with pytest.raises(OSError, match=r"plain.safetensors.*t\d+.*403"):
        tc.load(f"{web.url}/plain.safetensors")
