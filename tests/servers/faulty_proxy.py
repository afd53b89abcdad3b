"""An HTTP proxy on loopback that counts what passes, and delays, refuses, redirects or cuts it when told to."""

import fcntl
import http.client
import socket
import struct
import termios
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    number: int
    method: str
    path: str
    headers: dict
    sent: int = 0


@dataclass
class Answer:
    """An answer of the proxy's own."""

    status: int
    headers: dict = field(default_factory=dict)


@dataclass
class Reset:
    """Resets the connection after so many bytes of the body, or with None before any answer."""

    after: int | None = None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        with proxy.lock:
            seen = Seen(len(proxy.seen), self.command, self.path, {k.lower(): v for k, v in self.headers.items()})
            proxy.seen.append(seen)
        time.sleep(proxy.delay)
        fault = proxy.fault(seen)
        if isinstance(fault, Answer):
            return self.begin(fault.status, {**fault.headers, "content-length": "0"}.items())
        if fault == Reset():
            return self.reset()
        upstream = http.client.HTTPConnection("127.0.0.1", proxy.upstream)
        try:
            upstream.request(self.command, seen.path, body or None, dict(self.headers))
            response = upstream.getresponse()
            headers = [
                pair for pair in response.getheaders() if pair[0].lower() not in ("transfer-encoding", "connection")
            ]
            if response.length is None:
                body = response.read()
                self.begin(response.status, [*headers, ("content-length", str(len(body)))])
                return self.wfile.write(body)
            self.begin(response.status, headers)
            while piece := response.read(1 << 18):
                if fault and seen.sent + len(piece) > fault.after:
                    self.wfile.write(piece[: fault.after - seen.sent])
                    self.wait_until_sent()
                    return self.reset()
                seen.sent += len(piece)
                self.wfile.write(piece)
        finally:
            upstream.close()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def begin(self, status, headers):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def wait_until_sent(self):
        """A reset drops what has not reached the client yet."""
        deadline = time.monotonic() + 5
        while any(fcntl.ioctl(self.connection, termios.TIOCOUTQ, bytes(4))) and time.monotonic() < deadline:
            time.sleep(0.01)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def log_message(self, *_):
        pass


class FaultyProxy(ThreadingHTTPServer):
    """`fault` is given each request. It may change its path, and return an `Answer` or a `Reset`."""

    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream, self.url = upstream, f"http://127.0.0.1:{self.server_port}"
        self.lock, self.seen, self.delay, self.fault = threading.Lock(), [], 0.0, lambda seen: None

    @property
    def sent(self):
        return sum(seen.sent for seen in self.seen)

    def handle_error(self, request, address):
        """Clients hang up on purpose."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
