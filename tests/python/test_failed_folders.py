"""Writers of distributed checkpoints and of model folders that are killed, interrupted or out of space."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorcask as tc
from test_failed_writes import NO_SUCH_STEP, allowed, every_failure, interfere, run  # noqa: F401
from written import read

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def at_every_step(interfere, failure, command):  # noqa: F811
    """Runs the command over `out`, which is a copy of `old` each time."""
    for step in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("old", "out")
        done = run(interfere, failure, step, *command)
        assert Path("out/notes.txt").read_text() == "mine"
        if done.returncode == NO_SUCH_STEP:
            assert step > 3
            return
        assert failure == "kill" or not list(Path().rglob(".tensorcask-*")) or done.returncode == 0
        yield done


def weights(value):
    return {name: np.full(8, value, "f4") for name in ("a.weight", "b.weight")}


@every_failure
def test_a_checkpoint_is_the_old_one_or_the_new(binary, interfere, failure):  # noqa: F811
    tc.save("old", weights(1), format="dcp")
    tc.save("new.cask", weights(2))
    Path("old/notes.txt").write_text("mine")
    for done in at_every_step(interfere, failure, [binary, "convert", "new.cask", "out", "--format", "dcp"]):
        assert read("out") in allowed(done, read("old"), read("new.cask"))


@every_failure
@pytest.mark.parametrize("tokenizer", ["same", "other"])
def test_a_model_is_never_a_mixture(binary, interfere, failure, tokenizer):  # noqa: F811
    for folder, value, vocabulary in (("old", 1, "same"), ("new", 2, tokenizer)):
        Path(folder).mkdir()
        tc.save(f"{folder}/model.safetensors", weights(value), max_shard_size=32)
        Path(folder, "config.json").write_text(f'{{"model_type": "x", "dtype": "float{32 * value}"}}')
        Path(folder, "vocab.txt").write_text(vocabulary)
    Path("old/notes.txt").write_text("mine")

    def model_in(folder):
        assert Path(folder, "config.json").exists()
        return read(f"{folder}/model.safetensors"), Path(folder, "vocab.txt").read_text()

    for done in at_every_step(interfere, failure, [binary, "convert", "new", "out/", "--max-shard-size", "32"]):
        is_between = (
            failure == "kill" and tokenizer == "other" and not Path("out/model.safetensors.index.json").exists()
        )
        assert is_between or model_in("out") in allowed(done, model_in("old"), model_in("new"))
