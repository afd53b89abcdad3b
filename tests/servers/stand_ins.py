"""Servers on loopback that do what the documents of S3, R2, Google Cloud Storage and the hub say."""

import gzip
import hashlib
import itertools
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape, unescape

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

DATE = "Mon, 01 Jan 2024 00:00:00 GMT"


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return unquote(self.target.partition("?")[0])

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.seen.append(request)
        status, headers, body = self.server.fault(request) or self.server.answer(request)
        body = body.encode() if isinstance(body, str) else body
        self.send_response_only(status)
        if "transfer-encoding" in headers:
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        else:
            self.send_header("content-length", str(len(body)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`answer` is given each request and returns the status, headers and body. `fault` may do so in its place."""

    request_queue_size = 256

    def __init__(self, answer=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.seen, self.fault = f"http://127.0.0.1:{self.server_port}", [], lambda request: None
        if answer:
            self.answer = answer

    def handle_error(self, request, address):
        """Clients hang up on purpose."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def served(request, data, **more):
    """The range of `data` that the request asks for."""
    headers = {"etag": f'"{hashlib.md5(data).hexdigest()}"', "last-modified": DATE}
    headers |= {name.replace("_", "-"): value for name, value in more.items()}
    if "range" not in request.headers:
        return 200, headers, data
    first, last = request.headers["range"].removeprefix("bytes=").split("-")
    start, end = (int(first), min(int(last) + 1, len(data))) if first else (max(len(data) - int(last), 0), len(data))
    if start >= len(data):
        return 416, {"content-range": f"bytes */{len(data)}"}, ""
    return 206, headers | {"content-range": f"bytes {start}-{end - 1}/{len(data)}"}, data[start:end]


def refusal(status, code, more="", headers=None):
    return status, headers or {}, f"<Error><Code>{code}</Code>{more}</Error>"


def signer_of(request, secrets):
    """The key ID and the region of a request, if botocore comes to the same signature."""
    pattern = r"Credential=(.+?)/\d+/(.+?)/(.+?)/aws4_request, SignedHeaders=(.+?), Signature=(.+)"
    key_id, region, service, names, signature = re.search(pattern, request.headers["authorization"]).groups()
    headers = {name: request.headers[name] for name in names.split(";")}
    # S3 takes a plus in a query for a space.
    url = f"http://{headers['host']}{request.target.replace('+', '%20')}"
    theirs = AWSRequest(request.method, url, headers, request.body)
    theirs.context["timestamp"] = headers["x-amz-date"]
    auth = (S3SigV4Auth if service == "s3" else SigV4Auth)(Credentials(key_id, secrets[key_id]), service, region)
    is_right = signature == auth.signature(auth.string_to_sign(theirs, auth.canonical_request(theirs)), theirs)
    is_right &= headers["x-amz-content-sha256"] == hashlib.sha256(request.body).hexdigest()
    return (key_id, region) if is_right else (None, region)


class Bucket(Server):
    """The XML API that S3 and Google share, for the bucket `bucket`. Keys stay as they come, and parts are equal."""

    def __init__(self):
        super().__init__()
        self.objects, self.parts, self.numbers = {}, {}, itertools.count()

    def answer(self, request):
        key, query = request.path.removeprefix("/bucket")[1:], request.query
        source = request.headers.get("x-amz-copy-source") or request.headers.get("x-goog-copy-source")
        if "list-type" in query:
            return 200, {}, self.listing(query.get("prefix", ""), "delimiter" in query)
        if "delete" in query:
            for name in re.findall("<Key>(.*?)</Key>", request.body.decode()):
                self.objects.pop(unescape(name), None)
            return 200, {}, "<DeleteResult><Deleted><Key>any</Key></Deleted></DeleteResult>"
        if "uploads" in query:
            return 200, {}, f"<Result><UploadId>{next(self.numbers)}</UploadId></Result>"
        if "uploadId" in query:
            return self.upload(request, key, self.parts.setdefault(query["uploadId"], {}))
        if request.method == "PUT":
            self.objects[key] = self.objects[unquote(source).removeprefix("bucket/")] if source else request.body
            return 200, {"etag": '"new"'}, ""
        if request.method == "DELETE":
            self.objects.pop(key, None)
            return 204, {}, ""
        return self.get(request, key) if key in self.objects else refusal(404, "NoSuchKey")

    def get(self, request, key):
        return served(request, self.objects[key])

    def upload(self, request, key, parts):
        if request.method == "PUT":
            parts[int(request.query["partNumber"])] = request.body
        elif request.method == "POST":
            ordered = [parts[number] for number in sorted(parts)]
            if len({len(part) for part in ordered[:-1]}) > 1 or len(ordered[-1]) > len(ordered[0]):
                return refusal(400, "InvalidPart")
            self.objects[key] = b"".join(ordered)
        return 200, {"etag": '"part"'}, "<Result><ETag>whole</ETag></Result>"

    def listing(self, prefix, is_shallow):
        found = {key: data for key, data in sorted(self.objects.copy().items()) if key.startswith(prefix)}
        deeper = {key for key in found if is_shallow and "/" in key[len(prefix) :]}
        folders = sorted({key[: key.index("/", len(prefix)) + 1] for key in deeper})
        time = "<LastModified>2024-01-01T00:00:00Z</LastModified>"
        files = [f"<Key>{escape(key)}</Key><Size>{len(found[key])}</Size>{time}" for key in found if key not in deeper]
        entries = [f"<Contents>{file}</Contents>" for file in files]
        entries += [f"<CommonPrefixes><Prefix>{escape(folder)}</Prefix></CommonPrefixes>" for folder in folders]
        return (
            f'<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">{"".join(entries)}</ListBucketResult>'
        )


class S3(Bucket):
    """Any key ID is known, and has itself and `-secret` for a secret."""

    def __init__(self):
        super().__init__()
        self.signers = []

    def answer(self, request):
        key_id = re.search("Credential=(.+?)/", request.headers["authorization"])[1]
        self.signers.append(signer := signer_of(request, {key_id: f"{key_id}-secret"}))
        return super().answer(request) if signer[0] else refusal(403, "SignatureDoesNotMatch")


class Google(Bucket):
    """`gzipped` has the `Cache-Control` of each object whose `Content-Encoding` is gzip."""

    def __init__(self):
        super().__init__()
        self.gzipped = {}

    def get(self, request, key):
        if key not in self.gzipped:
            return super().get(request, key)
        if self.gzipped[key] == "no-transform" or "gzip" in request.headers.get("accept-encoding", ""):
            return served(request, self.objects[key], content_encoding="gzip")
        headers = {"etag": 'W/"1"', "last-modified": DATE, "transfer-encoding": "chunked"}
        return 200, headers | {"x-goog-stored-content-encoding": "gzip"}, gzip.decompress(self.objects[key])


class Hub(Server):
    """Every repository has the files in `commits`, and `refs` says which commit a revision is."""

    def __init__(self):
        super().__init__()
        self.commits, self.refs = {}, {}

    def push(self, files, revision="main"):
        self.refs[revision] = commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        return commit

    def answer(self, request):
        path = request.target.partition("?")[0]
        if path.startswith("/blobs/"):
            commit, name = unquote(path).removeprefix("/blobs/").split("/", 1)
            return served(request, self.commits[commit][name])
        view, revision, name = re.search("/(resolve|revision|tree)/([^/]+)/?(.*)", path).groups()
        commit = self.refs.get(unquote(revision), revision)
        if commit not in self.commits:
            return 404, {"x-error-code": "RevisionNotFound"}, ""
        files, headers = self.commits[commit], {"x-repo-commit": commit}
        if view == "revision":
            return (
                200,
                {},
                json.dumps({"id": "me/repo", "sha": commit, "siblings": [{"rfilename": it} for it in files]}),
            )
        if view == "tree":
            return (
                200,
                {},
                json.dumps([{"type": "file", "path": it, "size": len(files[it]), "oid": "0"} for it in files]),
            )
        if (data := files.get(unquote(name))) is None:
            return 404, headers | {"x-error-code": "EntryNotFound"}, ""
        headers |= {"x-linked-etag": f'"{hashlib.sha256(data).hexdigest()}"', "x-linked-size": str(len(data))}
        # The hub keeps large files on another host.
        return 302, headers | {"location": f"{self.storage.url}/blobs/{commit}/{name}"}, ""
