import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parents[2]

# Child processes import the package from this checkout too.
PACKAGE = ROOT / "python"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PACKAGE), os.environ.get("PYTHONPATH")]))
# A shell starts background jobs with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Makes an empty folder the working directory."""
    monkeypatch.chdir(tmp_path)


class Command:
    """Runs the real `tensorcask` binary in a test's own folder."""

    def __init__(self, binary, folder):
        self.binary, self.folder = binary, folder

    def __call__(self, *args, status=0, stdin=b"", text=True):
        """Returns the finished process, having checked its exit status."""
        command = [self.binary, *map(str, args)]
        done = subprocess.run(command, input=stdin, capture_output=True, cwd=self.folder, timeout=120)
        done.stderr = done.stderr.decode()
        assert done.returncode == status, done.stderr
        if text:
            done.stdout = done.stdout.decode()
        return done

    def json(self, *args, **options):
        """Returns the report of a command that takes --json."""
        return json.loads(self(*args, "--json", **options).stdout, parse_constant=pytest.fail)


@pytest.fixture(scope="session")
def binary():
    """The path of the command: $TENSORCASK_BIN, or else a fresh debug build."""
    if "TENSORCASK_BIN" in os.environ:
        return str(Path(os.environ["TENSORCASK_BIN"]).resolve())
    build = ["cargo", "build", "--workspace", "--all-features", "--bin", "tensorcask", "--message-format=json"]
    messages = subprocess.run(build, cwd=ROOT, stdout=subprocess.PIPE, check=True, text=True).stdout.splitlines()
    built = [message for message in map(json.loads, messages) if message.get("executable")]
    return built[-1]["executable"]


@pytest.fixture
def cli(binary, tmp_path):
    return Command(binary, tmp_path)
