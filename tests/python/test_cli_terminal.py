"""What the command does when it talks to a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import struct
import subprocess
import termios
import time

import numpy as np
import pytest
from safetensors.numpy import save_file

HOSTILE = "a\x1b]0;title\x07\x9b2J\u202eb"


@pytest.fixture
def terminal(binary, tmp_path):
    def run(*args, status=0, environment=None, meanwhile=None):
        """Returns all that reaches a terminal of 100 by 30. `meanwhile` gets standard output as a pipe instead."""
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
        env = {"TERM": "xterm-256color", **(environment or {})}
        stdout = subprocess.PIPE if meanwhile else theirs
        with subprocess.Popen([binary, *args], cwd=tmp_path, env=env, stdin=theirs, stdout=stdout, stderr=theirs) as p:
            os.close(theirs)
            if meanwhile:
                meanwhile(p.stdout)
            seen = b""
            with contextlib.suppress(OSError):
                while chunk := os.read(ours, 1 << 16):
                    seen += chunk
        os.close(ours)
        assert p.returncode == status, seen
        return seen.decode().replace("\r\n", "\n")

    return run


def test_colour_is_for_terminals_that_want_it(terminal, cli, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    assert "\x1b[1m" in terminal("ls", "a.npy")
    assert terminal("ls", "a.npy", environment={"NO_COLOR": "1"}) == cli("ls", "a.npy").stdout
    assert "\x1b" not in terminal("ls", "absent", status=1, environment={"NO_COLOR": "1"})


@pytest.mark.parametrize(
    ("args", "status"),
    [
        (["ls", "names.safetensors"], 0),
        (["ls", "names.safetensors", "--json"], 0),
        (["show", "names.safetensors"], 0),
        (["show", "names.safetensors", "note"], 0),
        (["show", "names.safetensors", "absent"], 1),
        (["show", "text.npy"], 0),
        (["stats", "names.safetensors"], 0),
        (["plot", "names.safetensors"], 0),
        (["diff", "names.safetensors", "text.npy"], 1),
        (["convert", "names.safetensors", "out.npy"], 0),
    ],
)
def test_control_characters_are_escaped(terminal, tmp_path, args, status):
    save_file({HOSTILE: np.zeros(2)}, tmp_path / "names.safetensors", metadata={"note": HOSTILE, HOSTILE + "!": ""})
    np.save(tmp_path / "text.npy", np.array([HOSTILE]))
    seen = terminal(*args, status=status, environment={"NO_COLOR": "1"})
    assert "title" in seen
    assert not set(seen) & set("\x1b\x07\x9b\u202e")
    if "--json" in args:
        assert json.loads(seen)["tensors"][0]["name"] == HOSTILE


def test_no_file_goes_to_or_comes_from_a_terminal(terminal, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    for target in ["-", "/dev/stdout"]:
        assert "not written to a terminal" in terminal("convert", "a.npy", target, "--format", "npy", status=2)
    assert "is a terminal" in terminal("ls", "-", status=1)


def test_long_work_shows_a_bar_and_wipes_it(terminal, tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(1 << 20))

    def read_late(pipe):
        pipe.read(1)
        time.sleep(0.3)
        pipe.read()

    seen = terminal("convert", "a.npy", "-", "--format", "npy", meanwhile=read_late)
    assert "converting [" in seen
    assert "/8.39 MB" in seen
    assert seen.endswith("\x1b[2K")


def test_a_plot_fits_the_terminal_and_its_colours(terminal, tmp_path):
    np.save(tmp_path / "a.npy", np.eye(160))
    assert "\x1b[38;5;" in terminal("plot", "a.npy")
    assert "\x1b[38;2;" in terminal("plot", "a.npy", environment={"COLORTERM": "truecolor"})
    lines = terminal("plot", "a.npy", "--kind", "line", environment={"NO_COLOR": "1"}).splitlines()
    assert len(lines) == 28
    assert 90 < max(map(len, lines)) <= 100
    assert "not written to a terminal" in terminal("plot", "a.npy", "-o", "-", status=2)
