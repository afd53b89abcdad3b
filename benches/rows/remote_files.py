"""Loading over HTTP, beside a plain download."""

import atexit
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import tensorcask as tc
from harness import THREADS, Contest, assert_same, row
from models import model_path


def over_http(model: str) -> Contest:
    command = [sys.executable, str(Path(__file__).parents[1] / "slow_server.py"), str(model_path(model))]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    atexit.register(server.kill)
    assert server.stdout
    url = f"http://127.0.0.1:{int(server.stdout.readline())}/model.safetensors"

    def download(out: Path) -> None:
        with urllib.request.urlopen(url) as response, out.open("wb") as file:
            shutil.copyfileobj(response, file, 1 << 20)

    def check(_: Path, downloaded: Path) -> None:
        assert_same(tc.load(url), tc.load(downloaded))

    return Contest(lambda _: tc.load(url, threads=THREADS), {"download": download}, writes=".safetensors", check=check)


@row("load over HTTP, 50 ms a request: gpt2, 160 tensors", need=1)
def load_remote_gpt2(folder: Path) -> Contest:
    return over_http("gpt2")


@row("the same: whisper-tiny, 167 tensors", need=1)
def load_remote_whisper(folder: Path) -> Contest:
    return over_http("whisper-tiny")
