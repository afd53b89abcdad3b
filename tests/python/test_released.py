"""The examples in the docs of the last release still work. Those in Rust are doctests, and tests/c has those in C."""

import doctest
import io
import re
import shlex
import shutil
from collections import defaultdict
from pathlib import Path

import gguf
import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy
import scipy.sparse
import torch

import tensorcask as tc
import tensorcask.dask
import tensorcask.torch

pytestmark = pytest.mark.usefixtures("in_tmp_path")
ROOT = Path(__file__).parents[2]
MATRIX = np.arange(256 * 64, dtype=np.float32).reshape(256, 64) / 1024


def examples(page, *tags):
    """The blocks with these tags, by the file that they come from."""
    found = defaultdict(list)
    text = (ROOT / "tests/released" / page).read_text()
    for source, tag, code in re.findall(r"(?ms)^## ([^\n]*)\n\n```(\w*)\n(.*?)^```", text):
        if tag in tags:
            found[source].append(code)
    return found


def run_session(text, names):
    runner, report = doctest.DocTestRunner(), io.StringIO()
    runner.run(doctest.DocTestParser().get_doctest(text, names, "released", None, 0), out=report.write)
    assert not runner.failures, report.getvalue()
    assert runner.tries


def soap():
    def block(order):
        axes = (tc.Labels(["system", "atom"], [[0, 0], [0, 1], [3, 0]]), [tc.Labels.range("o3_mu", 2 * order + 1)])
        block = tc.TensorBlock(np.ones((3, 2 * order + 1, 2)), *axes, tc.Labels.range("n", 2))
        rows = tc.Labels(["sample", "atom"], [[0, 0]])
        block.add_gradient("positions", tc.TensorBlock(np.ones((1, 2 * order + 1, 2)), rows, axes[1], block.properties))
        return block

    keys = tc.Labels(["o3_lambda", "center_type", "neighbor_type"], [[1, 6, 1], [1, 6, 8]])
    return tc.TensorMap(keys, [block(1), block(1)])


@pytest.fixture
def files(in_tmp_path):
    """The files that the examples expect their reader to have."""
    model = {"wte.weight": MATRIX, "model.encoder.embed_positions.weight": MATRIX}
    for name in ("model", "half", "whisper-tiny"):
        safetensors.numpy.save_file(model, f"{name}.safetensors")
    for name in ("last.pt", "checkpoint.pt"):
        torch.save({"model": {"module.weight": torch.from_numpy(MATRIX)}, "step": 7}, name)
    writer = gguf.GGUFWriter("model.gguf", "llama")
    writer.add_tensor("blk.0.attn_q.weight", MATRIX)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    for name in ("data", "dataset", "batch", "weights"):
        np.savez(f"{name}.npz", x=MATRIX, labels=np.arange(256))
    scipy.sparse.save_npz("matrix.npz", scipy.sparse.csr_array(MATRIX))
    shutil.copy(ROOT / "crates/tensorcask/tests/fixtures/hpt/struct.hpt", "model.hpt")
    tc.save("run.cask", {"x": MATRIX})
    tc.save("dataset.cask", {"x": MATRIX})
    tc.save("soap.mts", soap())
    tc.save("train-000.tar", {"0007": {"x.npy": MATRIX}})
    with tc.ShardWriter("train-%06d.tar", index="train.json") as shards:
        for at in range(256):
            shards.write({"__key__": f"{at:04}", "x.npy": MATRIX[at], "cls": at})
    Path("out").mkdir()


@pytest.mark.parametrize(("page", "blocks"), examples("python.md", "pycon").items())
def test_a_session_on_a_page(page, blocks):
    run_session("\n".join(blocks), {})


@pytest.mark.parametrize("session", [code for blocks in examples("python.md", "docstring").values() for code in blocks])
def test_a_session_in_a_docstring(session):
    run_session(session, {"np": np, "tc": tc})


@pytest.mark.parametrize(("page", "blocks"), examples("python.md", "python").items())
@pytest.mark.filterwarnings("ignore:.*(worker processes|[Ss]parse|fork)")
def test_a_fragment_of_a_program(page, blocks, files):
    class Pool:
        take = staticmethod(np.empty)

    batches = []
    names = dict.fromkeys(["images", "image", "mask", "w", "losses", "adjacency", "features"], MATRIX)
    names |= {"labels": np.arange(256), "weights": {"embedding": MATRIX}, "data": tc.dumps(MATRIX, "ten")}
    names |= {"resuming": False, "checkpoint": {}, "step": lambda *batch: batches.append(batch), "my_pool": Pool}
    names |= {"tc": tc, "pa": pa, "scipy": scipy, "torch": torch}
    for code in blocks:
        exec(code, names)
    assert batches or page != "docs/datasets.md"


@pytest.mark.parametrize(("page", "blocks"), examples("command.md", "sh").items())
def test_the_commands_on_a_page(page, blocks, files, cli):
    for line in "".join(blocks).splitlines():
        cli(*shlex.split(line, comments=True)[1:], text=False)
