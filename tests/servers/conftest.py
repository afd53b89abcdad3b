"""Real servers on loopback. `scripts/test --servers` installs them."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from faulty_proxy import FaultyProxy

import tensorcask as tc

ROOT = Path(__file__).resolve().parents[2]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "python"), os.environ.get("PYTHONPATH")]))
# A shell starts background jobs with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
SECRET = "fixed-secret-for-tests"

NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{}}
http {{
    access_log off; sendfile on;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port};
        root {site};
        location /whole/ {{ alias {site}/; max_ranges 0; }}
    }}
}}
"""


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def program(name):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    assert found, f"{name} is missing; scripts/test --servers installs it"
    return found


@contextlib.contextmanager
def running(command, folder, is_ready):
    with open(folder / "log", "wb") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + 120
            while not is_ready():
                assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
                time.sleep(0.1)
            yield
        finally:
            process.kill()


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    """Fixed credentials and loopback endpoints only, whatever the machine has."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(
                ("AWS_", "GOOGLE_", "AZURE_", "HF_", "HUGGING", "TRANSFORMERS_")
            ) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_ACCESS_KEY_ID", "tests")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        empty = tmp_path_factory.mktemp("home")
        for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS", "HF_HOME":
            patch.setenv(name, str(empty / name))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield patch


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The folder that nginx serves."""
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="session")
def nginx(site, tmp_path_factory):
    folder, [port] = tmp_path_factory.mktemp("nginx"), free_ports(1)
    (folder / "nginx.conf").write_text(NGINX.format(folder=folder, port=port, site=site))
    with running([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], folder, lambda: answers(port)):
        yield port


@pytest.fixture
def web(nginx):
    """nginx, behind a proxy that counts and that breaks things when told to."""
    with FaultyProxy(nginx) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def seaweed(environment, tmp_path_factory):
    """SeaweedFS's S3 port, with the bucket `bucket`; and the URL of its own view of that bucket."""
    folder = tmp_path_factory.mktemp("seaweed")
    identity = {"name": "tests", "credentials": [{"accessKey": "tests", "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "filer", "master", "volume") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [program("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
    command += ["-master.telemetry=false", "-master.peers=none", "-volume.max=64", "-master.volumeSizeLimitMB=256"]
    command += [
        f"-s3.config={folder}/s3.json",
        "-s3.port.iceberg=0",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    bucket = f"http://127.0.0.1:{ports['filer.port']}/buckets/bucket/"
    environment.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{ports['s3.port']}")

    def is_ready():
        with contextlib.suppress(OSError):
            if answers(ports["s3.port"]):
                with contextlib.suppress(urllib.error.HTTPError):
                    urllib.request.urlopen(urllib.request.Request(bucket, method="POST")).close()
                tc.save("s3://bucket/ready.cask", {"ready": True})
                return True
        return False

    with running(command, folder, is_ready):
        yield ports["s3.port"], bucket


@pytest.fixture
def s3(seaweed, monkeypatch):
    """SeaweedFS, behind the proxy."""
    with FaultyProxy(seaweed[0]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy
