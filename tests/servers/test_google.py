"""Google Cloud Storage, against stand-ins for it and for its token services."""

import base64
import gzip
import json
import shlex
import warnings

import numpy as np
import pytest
from stand_ins import Google, Server

import tensorcask as tc

X = np.random.default_rng(0).integers(0, 1 << 16, 200_000)
JWT = "urn:ietf:params:oauth:token-type:jwt"


@pytest.fixture
def store(monkeypatch):
    with Google() as server:
        server.objects["x.npy"] = tc.dumps(X, "npy")
        monkeypatch.setenv("GOOGLE_BASE_URL", server.url)
        monkeypatch.setenv("GOOGLE_BEARER_TOKEN", "fixed")
        yield server


@pytest.mark.parametrize("cache_control", ["", "no-transform"])
@pytest.mark.parametrize("is_public", [False, True], ids=["gs", "http"])
def test_an_object_with_gzip_encoding_is_what_it_unpacks_to(store, is_public, cache_control):
    tc.save("gs://bucket/x.zarr", X[:1000], chunks=(100,))
    tc.save("gs://bucket/sharded.zarr", X[:1000], "zstd", chunks=(10,))
    tc.save("gs://bucket/x.npz", {"x": X})
    for key, data in store.objects.items():
        store.objects[key], store.gzipped[key] = gzip.compress(data, 1), cache_control
    bucket = f"{store.url}/bucket" if is_public else "gcs://bucket"
    for name in "x.zarr", "sharded.zarr":
        assert np.array_equal(tc.load(f"{bucket}/{name}"), X[:1000])
    with pytest.warns(tc.LossWarning, match="all was downloaded"):
        assert np.array_equal(tc.open(f"{bucket}/x.npz")["x"][-5:], X[-5:])


def test_a_damaged_encoding_is_an_error_and_a_gz_file_stays_as_it_is(store):
    packed = gzip.compress(store.objects["x.npy"], 1)
    store.objects |= {"x.npy": packed[:-9], "x.npy.gz": packed}
    store.gzipped = dict.fromkeys(store.objects, "no-transform")
    with pytest.raises(tc.Error, match="gzip encoding"):
        tc.open("gs://bucket/x.npy")
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(tc.load("gs://bucket/x.npy.gz"), X)


def test_slashes_in_a_name_stay_as_they_are(store):
    for _ in range(2):
        tc.save("gs://bucket/a//x.zarr", X)
    assert all(key.startswith("a//x.zarr/") for key in store.objects.keys() - {"x.npy"})
    assert np.array_equal(tc.load("gs://bucket/a//x.zarr"), X)


@pytest.fixture
def tokens(store, monkeypatch, tmp_path):
    """The other provider, the token service and the service that impersonates. `use` writes the credentials' file."""

    def answer(request):
        if request.path == "/subject":
            return 200, {}, json.dumps({"value": request.headers["x-proof"]})
        if request.path == "/token":
            return 200, {}, json.dumps({"access_token": f"for-{request.form['subject_token']}", "expires_in": 3599})
        token = request.headers["authorization"].replace("Bearer ", "account-")
        return 200, {}, json.dumps({"accessToken": token, "expireTime": "2100-01-01T00:00:00.5Z"})

    def use(source, **more):
        file = {"type": "external_account", "audience": "//pool", "subject_token_type": JWT, **more}
        file |= {"token_url": f"{server.url}/token", "credential_source": source}
        (tmp_path / "account.json").write_text(json.dumps(file))

    (tmp_path / "subject").write_text("hunter2")
    monkeypatch.delenv("GOOGLE_BEARER_TOKEN")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
    with Server(answer) as server:
        server.use, server.file = use, {"file": str(tmp_path / "subject")}
        yield server


def bearer_of_a_load(store):
    assert np.array_equal(tc.load("gs://bucket/x.npy"), X)
    [bearer] = {request.headers["authorization"] for request in store.seen}
    return bearer


def test_a_token_in_a_file_is_exchanged_once(store, tokens):
    tokens.use(tokens.file, workforce_pool_user_project="project")
    tokens.fault = lambda request: (503, {}, "") if len(tokens.seen) == 1 else None
    tc.save("gs://bucket/y.npy", X)
    assert bearer_of_a_load(store) == "Bearer for-hunter2" and len(tokens.seen) == 2
    assert tokens.seen[1].form == {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": "urn:ietf:params:oauth:token-type:access_token",
        "scope": "https://www.googleapis.com/auth/cloud-platform",
        "audience": "//pool",
        "subject_token_type": JWT,
        "subject_token": "hunter2",
        "options": '{"userProject":"project"}',
    }


def test_a_token_from_a_url_may_stand_for_a_service_account(store, tokens):
    source = {"url": f"{tokens.url}/subject", "headers": {"X-Proof": "job"}}
    tokens.use(
        source | {"format": {"type": "json", "subject_token_field_name": "value"}},
        client_id="id",
        client_secret="secret",
        service_account_impersonation_url=f"{tokens.url}/me@example.org:generateAccessToken",
        service_account_impersonation={"token_lifetime_seconds": 600},
    )
    assert bearer_of_a_load(store) == "Bearer account-for-job"
    assert tokens.seen[1].headers["authorization"] == f"Basic {base64.b64encode(b'id:secret').decode()}"
    assert json.loads(tokens.seen[2].body)["lifetime"] == "600s"


def test_an_executable_is_run_only_if_that_is_allowed(store, tokens, monkeypatch):
    output = json.dumps({"version": 1, "success": True, "token_type": JWT, "id_token": "%s"})
    tokens.use({"executable": {"command": f"printf {shlex.quote(output)} $GOOGLE_EXTERNAL_ACCOUNT_AUDIENCE"}})
    with pytest.raises(OSError, match="ALLOW_EXECUTABLES"):
        tc.open("gs://bucket/x.npy")
    monkeypatch.setenv("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES", "1")
    assert bearer_of_a_load(store) == "Bearer for-//pool"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"environment_id": "aws1"}, "not supported"),
        ({"file": "/no/such/token"}, "cannot read /no/such/token"),
        ({"executable": {"command": "exec sleep 60", "timeout_millis": 50}}, "timed out"),
        ({}, "no file, url or executable"),
    ],
)
def test_a_source_that_gives_no_token_is_named(store, tokens, monkeypatch, source, cause):
    monkeypatch.setenv("GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES", "1")
    tokens.use(source)
    with pytest.raises(OSError, match=cause):
        tc.open("gs://bucket/x.npy")
    assert not store.seen and not tokens.seen


def test_the_other_provider_s_token_goes_to_no_message_and_no_other_host(store, tokens, monkeypatch):
    monkeypatch.setenv("TENSORCASK_RETRIES", "0")
    tokens.use(tokens.file)
    refusal = json.dumps({"error": "invalid_grant", "error_description": "hunter2 has expired"})
    for answer, cause in ((400, {}, refusal), "invalid_grant"), ((307, {"location": store.url}, ""), "another origin"):
        tokens.fault = lambda request, answer=answer: answer
        with pytest.raises(OSError, match=cause) as raised:
            tc.open("gs://bucket/x.npy")
        assert "hunter2" not in str(raised.value) and not store.seen
