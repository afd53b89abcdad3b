"""No credential follows a redirect to another origin. Both origins are servers of the test's own, on loopback."""

import base64
import contextlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import tensorcask as tc

SECRET = "secretsecret"
FILE = tc.dumps(np.arange(3), "npy")
GOOGLE_KEY = {"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True}
# The URL, and the environment. `HOME` stands for the first server.
STORES = {
    "s3": (
        "s3://bucket/x.npy",
        {
            "AWS_ENDPOINT_URL": "HOME",
            "AWS_ACCESS_KEY_ID": SECRET,
            "AWS_SECRET_ACCESS_KEY": "key",
            "AWS_SESSION_TOKEN": SECRET,
            "AWS_SERVER_SIDE_ENCRYPTION": "sse-c",
            "AWS_SSE_CUSTOMER_KEY_BASE64": SECRET,
        },
    ),
    "gcs": (
        "gs://bucket/x.npy",
        {
            "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(GOOGLE_KEY | {"gcs_base_url": "HOME"}),
            "GOOGLE_BEARER_TOKEN": SECRET,
        },
    ),
    "azure": (
        "az://bucket/x.npy",
        {"AZURE_STORAGE_ENDPOINT": "HOME", "AZURE_STORAGE_ACCOUNT_NAME": "me", "AZURE_STORAGE_TOKEN": SECRET},
    ),
    "azure-sas": (
        "az://bucket/x.npy",
        {
            "AZURE_STORAGE_ENDPOINT": "HOME",
            "AZURE_STORAGE_ACCOUNT_NAME": "me",
            "AZURE_STORAGE_SAS_KEY": f"sig={SECRET}",
        },
    ),
}
READ_ONLY = {
    "hub": ("hf://owner/repo/x.npy", {"HF_ENDPOINT": "HOME", "HF_TOKEN": SECRET}),
    "query": (f"HOME/x.npy?token={SECRET}", {}),
}


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(f"{self.requestline}\n{self.headers}".encode() + body)
        status, headers, body = 206 if self.command == "GET" else 200, {}, FILE if self.command == "GET" else b""
        if location := self.server.redirects.get(self.path if self.path.startswith("/step") else "first"):
            status, headers, body = self.server.status, {"Location": location}, b""
        headers |= {"ETag": '"1"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT", "Content-Length": len(body)}
        self.send_response(status)
        for name, value in (headers | {"Content-Range": f"bytes 0-{len(FILE) - 1}/{len(FILE)}"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = answer

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url, running.seen = f"http://127.0.0.1:{running.server_port}", []
        running.redirects, running.status = {}, 307
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield running
        finally:
            running.shutdown()


@pytest.fixture
def servers(monkeypatch):
    """The first redirects to itself and then to the second, which also redirects to itself once."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_", "HF_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TENSORCASK_RETRIES", "0")
    with server() as home, server() as other:
        home.redirects = {"first": "/step1", "/step1": f"{other.url}/step2"}
        other.redirects = {"/step2": "/step3"}
        yield home, other


def configured(monkeypatch, home, url, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value.replace("HOME", home.url))
    return url.replace("HOME", home.url)


def assert_stayed_home(secret, home, other):
    assert secret.encode() in home.seen[0]
    assert len(other.seen) == 2 and not any(secret.encode() in request for request in other.seen)


@pytest.mark.parametrize("status", [302, 307])
@pytest.mark.parametrize("place", STORES | READ_ONLY)
def test_a_read_follows_without_credentials(servers, monkeypatch, place, status):
    home, other = servers
    home.status = status
    assert tc.load(configured(monkeypatch, home, *(STORES | READ_ONLY)[place])).tolist() == [0, 1, 2]
    assert_stayed_home(SECRET, home, other)
    assert b"range: bytes=0-" in other.seen[-1]
    assert (SECRET.encode() in home.seen[1]) == (place not in ("azure-sas", "query"))


@pytest.mark.parametrize("store", STORES)
def test_a_write_follows_without_credentials(servers, monkeypatch, store):
    home, other = servers
    tc.save(configured(monkeypatch, home, *STORES[store]), np.arange(3))
    other.seen = [request for request in other.seen if request.startswith(b"PUT")]
    assert_stayed_home(SECRET, home, other)
    assert other.seen[-1].endswith(FILE)


def test_a_password_stays_with_its_server(servers):
    home, other = servers
    tc.load(home.url.replace("//", f"//me:{SECRET}@") + "/x.npy")
    assert_stayed_home(base64.b64encode(f"me:{SECRET}".encode()).decode(), home, other)


def test_a_write_that_is_sent_to_see_another_page_has_failed(servers, monkeypatch):
    home, _ = servers
    home.status = 303
    with pytest.raises(OSError, match="303"):
        tc.save(configured(monkeypatch, home, *STORES["s3"]), np.arange(3))


def test_a_store_that_redirects_for_ever_is_an_error(servers, monkeypatch):
    home, _ = servers
    home.redirects["/step1"] = "/step1"
    with pytest.raises(OSError, match="redirects more than 10 times"):
        tc.load(configured(monkeypatch, home, *STORES["s3"]))
