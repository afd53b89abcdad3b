"""What HTTP allows a server to do, though few do it."""

import base64
import time

import numpy as np
import pytest
from faulty_proxy import Answer
from stand_ins import DATE, Server, served

import tensorcask as tc

X = np.arange(200_000)
FILE = tc.dumps(X, "npy")


@pytest.mark.parametrize(
    "date", ["Mon, 01 Jan 2024 00:00:01 GMT", "Monday, 01-Jan-24 00:00:01 GMT", "Mon Jan  1 00:00:01 2024"]
)
def test_retry_after_may_be_a_date_by_the_server_s_clock(date):
    times = []

    def answer(request):
        times.append(time.monotonic())
        return served(request, FILE) if len(times) > 1 else (503, {"date": DATE, "retry-after": date}, "")

    with Server(answer) as server:
        tc.open(f"{server.url}/x.npy")
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("first", "later", "is_rewritten", "is_same"),
    [
        ('W/"1"', 'W/"1"', False, True),
        ('W/"1"', '"1"', False, True),
        ('W/"1"', 'W/"1"', True, False),
        ('W/"1"', 'W/"2"', False, False),
        ('"1"', '"1"', True, True),
    ],
)
def test_a_weak_etag_vouches_only_together_with_the_time(first, later, is_rewritten, is_same):
    with Server(lambda request: served(request, FILE, etag=first)) as server:
        tensor = tc.open(f"{server.url}/x.npy")["x"]
        modified = DATE.replace("2024", "2029") if is_rewritten else DATE
        server.answer = lambda request: served(request, FILE, etag=later, last_modified=modified)
        if is_same:
            assert tensor[-1] == X[-1]
        else:
            with pytest.raises(OSError, match="has changed"):
                tensor[-1]


@pytest.mark.parametrize("has_head", [True, False])
def test_a_part_need_not_say_how_long_the_file_is(has_head):
    def answer(request):
        status, headers, body = served(request, FILE)
        if status == 206:
            headers["content-range"] = headers["content-range"].replace(f"/{len(FILE)}", "/*")
        return (status, headers, body) if has_head or request.method == "GET" else (405, {}, "")

    with Server(answer) as server:
        if has_head:
            assert np.array_equal(tc.open(f"{server.url}/x.npy")["x"][-9:], X[-9:])
            assert [request.method for request in server.seen if "range" not in request.headers] == ["HEAD"]
        else:
            with pytest.warns(tc.LossWarning, match="all was downloaded"):
                assert np.array_equal(tc.load(f"{server.url}/x.npy"), X)


@pytest.mark.parametrize("location", ["/y.npy", "http://{host}/y.npy", "//{host}/y.npy"])
def test_a_password_follows_a_redirect_on_its_own_server(web, site, location):
    (site / "y.npy").write_bytes(FILE)
    host = web.url.removeprefix("http://")
    web.fault = lambda seen: Answer(302, {"location": location.format(host=host)}) if seen.path == "/x.npy" else None
    assert np.array_equal(tc.load(f"http://me:p%40ss@{host}/x.npy"), X)
    assert {seen.headers.get("authorization") for seen in web.seen} == {
        f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    }


def test_the_parts_of_a_gguf_set_are_escaped_once(web, site):
    arrays = {name: np.full(64, number, np.float32) for number, name in enumerate("ab")}
    tc.save(site / "é 100%+#.gguf", arrays, max_shard_size=256)
    loaded = tc.load(f"{web.url}/%C3%A9%20100%25+%23-00001-of-00002.gguf")
    assert np.array_equal(loaded["b"], arrays["b"])
    assert web.seen[-1].path == "/%C3%A9%20100%25+%23-00002-of-00002.gguf"
