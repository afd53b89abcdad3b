"""Serves one file on loopback, with ranges, and waits 50 ms before each answer. It prints its port.

Its arguments are the file, and the most bytes that a connection gets in a second, or 0 for no limit.
"""

import os
import re
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DELAY = 0.05
PIECE = 1 << 20


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        time.sleep(DELAY)
        size = os.path.getsize(sys.argv[1])
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("range", ""))
        start, end = (int(asked[1]), min(int(asked[2]) + 1, size)) if asked else (0, size)
        self.send_response_only(206 if asked else 200)
        if asked:
            self.send_header("content-range", f"bytes {start}-{end - 1}/{size}")
        self.send_header("content-length", str(end - start))
        self.end_headers()
        rate, began = int(sys.argv[2]), time.perf_counter()
        with open(sys.argv[1], "rb") as file:
            if not rate:
                self.connection.sendfile(file, start, end - start)
                return
            for offset in range(start, end, PIECE):
                count = min(PIECE, end - offset)
                time.sleep(max(0, began + (offset + count - start) / rate - time.perf_counter()))
                self.connection.sendfile(file, offset, count)


class Server(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    server = Server(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
