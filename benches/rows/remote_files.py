"""Loading over HTTP, beside a plain download."""

import atexit
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np

import tensorcask as tc
from harness import THREADS, Contest, assert_same, row
from models import model_path


def over_http(model: str, bytes_a_second: int = 0) -> Contest:
    command = [sys.executable, str(Path(__file__).parents[1] / "slow_server.py"), str(model_path(model))]
    command.append(str(bytes_a_second))
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    atexit.register(server.kill)
    assert server.stdout
    url = f"http://127.0.0.1:{int(server.stdout.readline())}/model.safetensors"

    def download(out: Path) -> None:
        with urllib.request.urlopen(url) as response, out.open("wb") as file:
            shutil.copyfileobj(response, file, 1 << 20)

    def receive(_: Path) -> None:
        """One request, straight into memory."""
        with urllib.request.urlopen(url) as response:
            response.readinto(np.empty(model_path(model).stat().st_size, np.uint8).data)

    def check(_: Path, downloaded: Path) -> None:
        assert_same(tc.load(url), tc.load(downloaded))

    return Contest(
        ours=lambda _: tc.load(url, threads=THREADS),
        peers={"download": download},
        floor=None if bytes_a_second else receive,
        writes=".safetensors",
        check=check,
    )


@row("load over HTTP, 50 ms a request: gpt2, 160 tensors", need=1)
def load_remote_gpt2(folder: Path) -> Contest:
    return over_http("gpt2")


@row("the same: whisper-tiny, 167 tensors", need=1)
def load_remote_whisper(folder: Path) -> Contest:
    return over_http("whisper-tiny")


@row("the same, at 100 MB/s a connection", need=1)
def load_remote_limited(folder: Path) -> Contest:
    return over_http("whisper-tiny", 100_000_000)
