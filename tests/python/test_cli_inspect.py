"""stats, diff and plot on the command line."""

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

WEIGHT = np.linspace(-1, 2, 24, dtype=np.float32).reshape(4, 6)


@pytest.fixture(autouse=True)
def files(tmp_path):
    broken = WEIGHT.copy()
    broken[2, 5] = np.nan
    save_file({"w": WEIGHT, "ids": np.array([0, 2**62 + 1])}, tmp_path / "good.safetensors")
    np.savez(tmp_path / "bad.npz", w=broken, words=np.array(["a"]))


def test_stats_as_a_table_and_as_json(cli):
    row = cli("stats", "good.safetensors", "--only", "w", "--check-finite").stdout.splitlines()[1]
    assert row.split()[:-1] == ["w", "float32", "[4,", "6]", "-1", "2", "0.5", "0.9029", "0", "0", "0"]
    ids = cli.json("stats", "good.safetensors")["tensors"][0]
    assert (ids["max"], ids["zeros"], sum(ids["histogram"]["counts"])) == (2**62 + 1, 1, 2)


def test_check_finite_names_the_offenders(cli):
    assert '"words": skipped' in cli("stats", "bad.npz").stderr
    assert '"w": not finite: 1 NaN' in cli("stats", "bad.npz", "--check-finite", status=1).stderr


def test_diff_follows_diff_1(cli):
    cli("convert", "good.safetensors", "half.npz", "--dtype", "float16")
    assert "--rtol" in cli("diff", "half.npz", "good.safetensors", status=1).stdout
    assert cli("diff", "half.npz", "good.safetensors", "--rtol", "0.001").stdout == ""
    assert "0 of 24" in cli("diff", "half.npz", "good.safetensors", "--rtol", "0.001", "--all").stdout
    cli("diff", "half.npz", "absent.npz", status=2)
    cli("diff", "half.npz", "half.npz", "--rtol=-1", status=2)


def test_diff_says_what_differs_and_where(cli):
    lines = cli("diff", "good.safetensors", "bad.npz", status=1).stdout.splitlines()
    assert " ".join(lines[1].split()) == "w float32 [4, 6] 1 of 24 inf [2, 5] inf [2, 5] inf -"
    assert lines[2:4] == ["only in good.safetensors: ids", "only in bad.npz: words"]
    report = cli.json("diff", "good.safetensors", "bad.npz", status=1)
    assert (report["equal"], report["missing"], report["extra"]) == (False, ["ids"], ["words"])
    assert report["tensors"][0]["max_absolute"] == {"error": "Infinity", "index": [2, 5]}


def test_lone_tensors_are_paired_whatever_their_names(cli, tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(WEIGHT.astype(">f4")))
    np.savez_compressed(tmp_path / "b.npz", other=WEIGHT)
    cli("diff", "-", "b.npz", stdin=(tmp_path / "a.npy").read_bytes())


def test_plot_as_text_and_as_png(cli, tmp_path):
    assert "name one" in cli("plot", "bad.npz", status=1).stderr
    text = cli("plot", "bad.npz", "w", "--slice", "1:").stdout
    assert text.startswith("w  float32  [3, 6]  N 1 NaN\n")
    assert "\x1b" not in text
    cli("plot", "bad.npz", "w", "-o", "w.png", "--size", "500x250")
    assert Image.open(tmp_path / "w.png").size == (500, 250)
    piped = cli("plot", "bad.npz", "w", "-o", "-", "--size", "500x250", text=False).stdout
    assert piped == (tmp_path / "w.png").read_bytes()
