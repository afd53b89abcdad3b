"""How S3 is configured and spoken to, against a stand-in that has botocore check each signature."""

import json
import os
import shlex
from datetime import UTC, datetime, timedelta

import botocore.session
import numpy as np
import pytest
from stand_ins import S3, Server, refusal, signer_of

import tensorcask as tc

X = np.arange(100_000)
URL = "s3://bucket/x.npy"


@pytest.fixture
def store(monkeypatch, tmp_path):
    with S3() as server:
        server.objects["x.npy"] = tc.dumps(X, "npy")
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "tests-secret")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
        yield server


@pytest.fixture
def configure(store, monkeypatch, tmp_path):
    """Writes the two files, in place of the keys in the environment."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def write(config="", credentials="", **variables):
        (tmp_path / "config").write_text(config)
        (tmp_path / "credentials").write_text(credentials)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return write


def keys(key_id):
    return f"aws_access_key_id = {key_id}\naws_secret_access_key={key_id}-secret\n"


def printing(key_id, **more):
    output = {"Version": 1, "AccessKeyId": key_id, "SecretAccessKey": f"{key_id}-secret", **more}
    return f"echo {shlex.quote(json.dumps(output))}"


CONFIG = f"""
# A comment
[default]
region = eu-west-1
[profile both]
{keys("loses")}region = eu-west-2
s3 =
    region = nested
[profile  "two words"]
{keys("a#b;c")}
[profile Program]
credential_process = {printing("printed", SessionToken="session")}
REGION = eu-west-3
[bare]
{keys("ignored")}
"""
CREDENTIALS = f"[default]\n{keys('usual')}\n[both]\n{keys('wins')}aws_session_token = token==\n[bare]\n{keys('bare')}"


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"AWS_DEFAULT_REGION": "us-west-2"},
        {"AWS_DEFAULT_PROFILE": "both"},
        {"AWS_PROFILE": "both", "AWS_ACCESS_KEY_ID": "set", "AWS_SECRET_ACCESS_KEY": "set-secret"},
        *({"AWS_PROFILE": name} for name in ("both", "two words", "Program", "bare")),
    ],
    ids=str,
)
def test_a_profile_means_what_it_does_to_botocore(store, configure, variables):
    configure(CONFIG, CREDENTIALS, **variables)
    assert np.array_equal(tc.load(URL), X)
    session = botocore.session.Session()
    theirs = session.get_credentials()
    assert set(store.signers) == {(theirs.access_key, session.get_config_variable("region") or "us-east-1")}
    assert store.seen[0].headers.get("x-amz-security-token") == theirs.token


def test_a_profile_may_name_the_endpoint(store, configure, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    # Should the endpoint be overlooked, the request still stays on this machine.
    with Server(lambda request: (500, {}, "")) as other:
        monkeypatch.setenv("HTTPS_PROXY", other.url)
        services = f"endpoint_url = {other.url}\nservices = own\n[services own]\ns3 =\n  endpoint_url = {store.url}"
        for config in f"endpoint_url = {store.url}", services:
            configure(f"[default]\n{keys('a')}{config}")
            assert np.array_equal(tc.load(URL), X)
        assert not other.seen


def test_rotated_keys_are_picked_up(store, configure):
    for key_id in "old", "newer":
        configure(credentials=f"[default]\n{keys(key_id)}")
        tc.open(URL)
        assert store.signers[-1][0] == key_id


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (f"[default]\n{keys('hunter2')}", 'no AWS profile "mine"'),
        ("[profile mine]\nregion = eu-west-1", "no AWS credentials"),
        ("[profile mine]\naws_secret_access_key = hunter2", "only one is given"),
        ("[profile mine\nhunter2", "malformed"),
        (f"[profile mine]\n{keys('a')}aws_session_token = hunter2\n  more", "line break"),
        (f"[profile mine]\n{keys('a')}region = example.org/", "no name of an AWS region"),
        ("[profile mine]\nrole_arn = a\nsource_profile = mine", "loop"),
        ("[profile mine]\nrole_arn = a\nsource_profile = other", 'no AWS profile "other"'),
        ("[profile mine]\nrole_arn = a", "needs one of"),
        ("[profile mine]\ncredential_process = echo hunter2", "prints no JSON"),
        ("[profile mine]\ncredential_process = echo hunter2; exit 3", "failed with exit status: 3"),
        (f"[profile mine]\ncredential_process = {printing('hunter2', Expiration='hunter2')}", "malformed"),
    ],
)
def test_a_bad_profile_is_an_error_and_nothing_is_asked(store, configure, config, cause):
    with Server(lambda request: (404, {}, "")) as metadata:
        configure(config, AWS_PROFILE="mine", AWS_METADATA_ENDPOINT=metadata.url)
        with pytest.raises(tc.Error, match=cause) as raised:
            tc.open(URL)
        assert not metadata.seen and not store.seen and "hunter2" not in str(raised.value)


def test_without_a_profile_the_machine_is_asked_but_not_for_a_missing_one(store, configure):
    role = {"AccessKeyId": "vm", "SecretAccessKey": "vm-secret", "Token": "t", "Expiration": "2100-01-01T00:00:00Z"}
    with Server(lambda request: (200, {}, json.dumps(role) if request.path.endswith("/role") else "role")) as metadata:
        configure(AWS_METADATA_ENDPOINT=metadata.url, AWS_EC2_METADATA_DISABLED="false")
        tc.open(URL)
        assert store.signers == [("vm", "us-east-1")]
        metadata.seen.clear()
        configure(AWS_PROFILE="missing")
        with pytest.raises(ValueError, match="no AWS profile"):
            tc.open(URL)
        assert not metadata.seen


def test_a_profile_that_signs_in_is_left_to_the_aws_command(store, configure, tmp_path):
    (tmp_path / "aws").write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/arguments\n{printing("exported")}')
    (tmp_path / "aws").chmod(0o755)
    configure("[profile mine]\nsso_session = work", AWS_PROFILE="mine", PATH=str(tmp_path))
    tc.open(URL)
    assert store.signers[0][0] == "exported"
    assert (tmp_path / "arguments").read_text() == "configure export-credentials --format=process --profile=mine\n"


@pytest.mark.parametrize("seconds", [3600, -1])
def test_roles_are_assumed_in_a_chain_and_again_when_they_expire(store, configure, tmp_path, seconds):
    asked = []

    def assume(request):
        form, role = request.form, request.form["RoleArn"]
        secrets = {name: f"{name}-secret" for name in ("user", "first", "web")}
        asked.append((role, form.get("WebIdentityToken") or signer_of(request, secrets)[0], form.get("ExternalId")))
        expiry = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        fields = {"AccessKeyId": role, "SecretAccessKey": f"{role}-secret", "SessionToken": "t", "Expiration": expiry}
        xml = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        action = form["Action"]
        return 200, {}, f"<Response><{action}Result><Credentials>{xml}</Credentials></{action}Result></Response>"

    (tmp_path / "token").write_text("jwt\n")
    config = f"""[profile first]\n{keys("user")}role_arn = first\nsource_profile = first
[profile web]\nrole_arn = web\nweb_identity_token_file = {tmp_path}/token
[profile second]\nrole_arn = second\nsource_profile = web\nexternal_id = a&b"""
    with Server(assume) as sts:
        for name in "first", "second":
            configure(config, AWS_PROFILE=name, AWS_ENDPOINT_URL_STS=sts.url)
            assert np.array_equal(tc.load(URL), X) and store.signers[-1][0] == name
        assert list(dict.fromkeys(asked)) == [("first", "user", None), ("web", "jwt", None), ("second", "web", "a&b")]
        assert len(asked) == 3 if seconds > 0 else len(asked) >= 6
        sts.fault = lambda request: refusal(403, "AccessDenied", request.body.decode())
        configure(config, AWS_PROFILE="web")
        with pytest.raises(OSError, match="403 Forbidden: AccessDenied") as raised:
            tc.open(URL)
        assert "jwt" not in str(raised.value)


def test_a_refusal_that_quotes_the_token_does_not_show_it(store, configure):
    configure(credentials=f"[default]\n{keys('a')}aws_session_token = hunter2hunter2")
    store.fault = lambda request: (400, {}, f"bad token {request.headers['x-amz-security-token']}")
    with pytest.raises(OSError, match=r"bad token \*\*\*$"):
        tc.open(URL)


def test_plain_http_can_be_forbidden(store, monkeypatch):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "false")
    with pytest.raises(ValueError, match="AWS_ALLOW_HTTP forbids"):
        tc.open(URL)
    assert not store.seen
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    assert np.array_equal(tc.load(URL), X)


WRONG_REGION = [
    refusal(301, "PermanentRedirect", headers={"x-amz-bucket-region": "eu-west-1"}),
    refusal(400, "AuthorizationHeaderMalformed", "<Region>eu-west-1</Region>"),
]


@pytest.mark.parametrize("answer", WRONG_REGION)
def test_the_region_that_the_store_names_is_used_from_then_on(store, answer):
    store.fault = lambda request: None if "/eu-west-1/" in request.headers["authorization"] else answer
    tc.save("s3://bucket/y.npy", X)
    assert np.array_equal(tc.load("s3://bucket/y.npy"), X)
    assert len(store.seen) == len(store.signers) + 1


def test_an_endpoint_of_the_wrong_region_gets_a_hint(store):
    store.fault = lambda request: WRONG_REGION[0]
    with pytest.raises(OSError, match="in the region eu-west-1; set AWS_REGION"):
        tc.open(URL)
    assert len(store.seen) == 2


def test_parts_are_equal_and_large_enough_for_the_whole_object(store, tmp_path):
    def part_sizes():
        return [len(request.body) for request in store.seen if "partNumber" in request.query]

    tc.save("s3://bucket/y.npy", np.ones(17 << 20, np.uint8))
    assert sorted(part_sizes())[1:] == [8 << 20] * 2
    store.seen.clear()
    # 8 MiB parts would not hold this file, which takes no room on the disk.
    with open(tmp_path / "large.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (90 << 30,)})
        file.truncate(file.tell() + (90 << 30))
    store.fault = lambda request: refusal(403, "Enough") if "partNumber" in request.query else None
    with pytest.raises(OSError, match="Enough"):
        tc.convert(tmp_path / "large.npy", "s3://bucket/large.npy")
    os.remove(tmp_path / "large.npy")
    assert 90 << 30 < 10_000 * max(part_sizes()) < 180 << 30


@pytest.mark.parametrize("status", [None, 501, 405, 403])
def test_objects_are_removed_with_or_without_bulk_delete(store, status):
    store.fault = lambda request: refusal(status, "NotImplemented") if status and "delete" in request.query else None
    tc.save("s3://bucket/x.zarr", X, chunks=(10_000,))
    tc.save("s3://bucket/m.safetensors", {"a": X, "b": X + 1}, max_shard_size=X.nbytes)
    tc.save("s3://bucket/x.zarr", X[:5])
    tc.save("s3://bucket/m.safetensors", {"a": X})
    assert sorted(store.objects) == ["m.safetensors", "x.npy", "x.zarr/c/0", "x.zarr/zarr.json"]
    bulk = [request.body for request in store.seen if "delete" in request.query]
    assert bulk and len(bulk) == len(set(bulk))


@pytest.mark.parametrize("folder", ["/", "a//", "a///b/", "/a b//é/"])
def test_slashes_in_a_key_stay_as_they_are(store, folder):
    url, arrays = f"s3://bucket/{folder}", {"a": X, "b": X + 1}
    for _ in range(2):
        tc.save(f"{url}x.npy", -X)
        tc.save(f"{url}model.safetensors", arrays, max_shard_size=X.nbytes)
        tc.save(f"{url}x.zarr", X, chunks=(50_000,))
    assert len([key for key in store.objects if key.startswith(folder)]) == len(store.objects) - 1 == 7
    assert np.array_equal(tc.load(f"{url}x.npy"), -X) and np.array_equal(tc.load(URL), X)
    assert np.array_equal(tc.load(url)["b"], X + 1) and np.array_equal(tc.load(f"{url}x.zarr"), X)
    # A listing of the whole bucket has these keys in it.
    assert list(tc.open("s3://bucket/")) == ["x"]


def test_s3a_is_s3(store):
    tc.save("s3a://bucket/y.npy", X)
    assert np.array_equal(tc.load("S3A://bucket/y.npy"), X) and "y.npy" in store.objects
