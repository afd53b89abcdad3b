"""ls, show, convert, verify and completions, through pipes."""

import hashlib
import io
import json
import re
import subprocess

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

WEIGHT = np.arange(24, dtype=np.float32).reshape(4, 6) / 4
STEPS = np.array([3, 1, 2], dtype=np.int64)


@pytest.fixture(autouse=True)
def model(tmp_path):
    np.savez(tmp_path / "model.npz", **{"layer.weight": WEIGHT, "layer.steps": STEPS})


def test_ls_json_hashes_in_c_order_and_little_endian(cli, tmp_path):
    np.save(tmp_path / "odd.npy", np.asfortranarray(WEIGHT.astype(">f4")))
    listed = cli.json("ls", "--hash", "odd.npy")
    digest = hashlib.sha256(WEIGHT.tobytes()).hexdigest()
    assert listed == {
        "file": "odd.npy",
        "format": "npy",
        "tensors": [{"name": "odd", "dtype": "float32", "shape": [4, 6], "sha256": digest}],
        "values": {},
        "metadata": {},
        "attributes": {},
    }


def test_ls_is_aligned_with_totals_and_short_metadata(cli, tmp_path):
    tensors = {f"layer.{n}.w": np.zeros((n + 1, 100), np.float16 if n % 4 else np.float32) for n in range(100)}
    save_file(tensors, tmp_path / "big.safetensors", metadata={"config": "x" * 5000})
    lines = cli("ls", "big.safetensors").stdout.splitlines()
    assert {line.index("float") for line in lines[1:101]} == {lines[0].index("dtype")}
    assert len({len(line) for line in lines[:101]}) == 1
    assert max(map(len, lines)) <= 120
    assert lines[-3] == "big.safetensors: safetensors, 100 tensors, 505,000 elements, 1.25 MB"
    assert lines[-2].split() == ["float16", "75", "tensors", "382,500", "elements", "765", "kB"]
    assert "x" * 5000 in cli("ls", "--full", "big.safetensors").stdout
    assert cli("show", "big.safetensors", "config").stdout == "x" * 5000 + "\n"
    assert cli("show", "big.safetensors").stdout.splitlines() == lines


def test_ls_goes_on_after_a_bad_file(cli, tmp_path):
    (tmp_path / "empty.npy").touch()
    done = cli("ls", "--json", "empty.npy", "absent.npy", "model.npz", status=1)
    assert [json.loads(line)["file"] for line in done.stdout.splitlines()] == ["model.npz"]
    assert re.fullmatch(r"error: empty.npy: .*empty.*\nerror: absent.npy: .*\n", done.stderr)


def test_an_unreadable_array_blocks_only_itself(cli, tmp_path):
    np.savez(tmp_path / "mixed.npz", good=STEPS, bad=np.array([{}], dtype=object))
    assert "error:" in cli("ls", "mixed.npz").stdout
    good, bad = cli.json("ls", "--hash", "mixed.npz", status=1)["tensors"]
    assert "sha256" in good
    assert "object" in bad["error"]
    assert "[3 1 2]" in cli("show", "mixed.npz").stdout
    assert "bad" in cli("convert", "mixed.npz", "out.npz", status=1).stderr
    cli("convert", "mixed.npz", "out.npz", "--exclude", "bad")
    assert list(np.load(tmp_path / "out.npz")) == ["good"]


def test_show_prints_as_numpy_does(cli):
    shown = cli("show", "model.npz", "layer.weight", "--slice", "-2:,::2").stdout
    assert shown == f"layer.weight  float32  [4, 6], sliced to [2, 3]\n{WEIGHT[-2:, ::2]}\n"
    everything = cli("show", "model.npz").stdout
    assert str(WEIGHT) in everything
    assert str(STEPS) in everything
    assert str(STEPS) in cli("show", "model.npz", "layer").stdout
    assert '"layer.weight"' in cli("show", "model.npz", "weigh", status=1).stderr


def test_convert_runs_every_step(cli, tmp_path):
    flags = ["--root", "layer", "--slice", ":2", "--dtype", "f2", "--rename", r"^(w)eight=\1", "--metadata", "a=b=c"]
    done = cli("convert", "model.npz", "out.safetensors", *flags, "--sync", "--threads", "1")
    assert (done.stdout, done.stderr) == ("", "")
    with safe_open(tmp_path / "out.safetensors", "numpy") as result:
        assert result.metadata()["a"] == "b=c"
        np.testing.assert_array_equal(result.get_tensor("w"), WEIGHT[:2].astype(np.float16), strict=True)
        np.testing.assert_array_equal(result.get_tensor("steps"), STEPS[:2], strict=True)


def test_convert_shards_and_merges(cli, tmp_path):
    cli("convert", "model.npz", "set.safetensors", "--max-shard-size", "0.1kB")
    shards = sorted(tmp_path.glob("set-*.safetensors"))
    assert [list(load_file(shard)) for shard in shards] == [["layer.weight"], ["layer.steps"]]
    cli("convert", *shards, "whole.bin", "--format", "npz", "--compress", "deflate:9", "--direct", "--no-sync")
    np.testing.assert_array_equal(np.load(tmp_path / "whole.bin")["layer.weight"], WEIGHT)


def test_convert_appends(cli, tmp_path):
    for _ in range(2):
        cli("convert", "model.npz", "rows.npy", "--only", "*weight", "--append")
    np.testing.assert_array_equal(np.load(tmp_path / "rows.npy"), np.concatenate([WEIGHT, WEIGHT]))


def test_convert_from_pipe_to_pipe(cli, tmp_path):
    stdin = (tmp_path / "model.npz").read_bytes()
    done = cli("convert", "-", "-", "--only", "*steps", "--format", "npy", stdin=stdin, text=False)
    np.testing.assert_array_equal(np.load(io.BytesIO(done.stdout)), STEPS, strict=True)


def test_convert_warns_of_what_it_leaves_out(cli, tmp_path):
    save_file({"w": WEIGHT}, tmp_path / "noted.safetensors", metadata={"author": "me"})
    assert "author" in cli("convert", "noted.safetensors", "out.npz", "--strict", status=1).stderr
    assert not (tmp_path / "out.npz").exists()
    assert re.fullmatch(r"warning: .*author.*\n", cli("convert", "noted.safetensors", "out.npz").stderr)


def test_void_data_takes_a_dtype(cli, tmp_path):
    np.save(tmp_path / "half.npy", WEIGHT.astype(ml_dtypes.bfloat16))
    cli("convert", "half.npy", "full.npy", "--void-as", "bf16", "--dtype", "float32")
    np.testing.assert_array_equal(np.load(tmp_path / "full.npy"), WEIGHT, strict=True)


def test_verify_names_all_damage_and_no_verify_rescues(cli, tmp_path):
    assert cli("verify", "model.npz").stdout == "model.npz: ok, 2 tensors, 120 B, checksums match\n"
    damaged = (tmp_path / "model.npz").read_bytes().replace(STEPS.tobytes(), (STEPS + 1).tobytes())
    (tmp_path / "bad.npz").write_bytes(damaged.replace(WEIGHT.tobytes(), (-WEIGHT).tobytes()))
    assert cli("verify", "bad.npz", "model.npz", status=1).stdout.startswith("bad.npz: FAILED\nmodel.npz: ok")
    report = cli.json("verify", "bad.npz", status=1)
    assert (report["ok"], [error["tensor"] for error in report["errors"]]) == (False, ["layer.weight", "layer.steps"])
    cli("convert", "bad.npz", "rescued.npz", status=1)
    cli("convert", "bad.npz", "rescued.npz", "--no-verify")
    np.testing.assert_array_equal(np.load(tmp_path / "rescued.npz")["layer.steps"], STEPS + 1)


def test_limits_can_be_changed(cli, tmp_path):
    header = json.dumps({"w": {"dtype": "U8", "shape": [1] * 70, "data_offsets": [0, 1]}}).encode()
    (tmp_path / "deep.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"\0")
    assert "--limit" in cli("verify", "deep.safetensors", status=1).stderr
    cli("verify", "deep.safetensors", "--limit", "rank=70")


@pytest.mark.parametrize(
    "line",
    [
        "",
        "ls",
        "ls model.npz --limit size=1",
        "show model.npz --slice 0",
        "show model.npz layer.weight --slice 1:2:3:4",
        "verify model.npz --no-verify",
        "convert model.npz",
        "convert model.npz out",
        "convert model.npz -",
        "convert - - out.npz",
        "convert model.npz - --format npy --append",
        "convert model.npz out.npz --dtype float33",
        "convert model.npz out.npz --compress deflate:99",
        "convert model.npz out.npz --rename (=x",
        "convert model.npz out.safetensors --max-shard-size big",
    ],
)
def test_bad_usage_exits_with_2(cli, tmp_path, line):
    done = cli(*line.split(), status=2)
    assert done.stderr
    assert not done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["model.npz"]


@pytest.mark.parametrize("line", ["ls many.safetensors", "convert many.safetensors - --format npz"])
def test_a_closed_pipe_ends_quietly(binary, tmp_path, line):
    save_file({f"{n:0200}": STEPS for n in range(2000)}, tmp_path / "many.safetensors")
    with subprocess.Popen([binary, *line.split()], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as p:
        p.stdout.close()
        assert (p.stderr.read(), p.wait()) == (b"", 0)


def test_every_command_has_examples_and_completions(cli):
    commands = re.findall(r"^  (\w+)  ", cli("--help").stdout.split("Options:")[0], re.M)
    assert {"ls", "show", "convert", "verify"} < set(commands)
    script = cli("completions", "bash").stdout
    for command in set(commands) - {"help"}:
        assert f"tensorcask {command}" in cli(command, "--help").stdout.split("Examples:")[1]
        assert command in script
    assert "--max-shard-size" in script
