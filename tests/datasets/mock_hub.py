"""The part of the Hugging Face Hub that an import asks for, on loopback, over a shaky line."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from support import encoded

TOKEN = "hf_the_right_one"
PAGE = 10  # of a listing


@dataclass
class Repository:
    access: str
    commits: dict = field(default_factory=dict)  # a commit's card and files, by its hash
    branches: dict = field(default_factory=dict)


class MockHub(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.requests = []  # every path
        self.sent = []  # the path and the first byte of each file
        self.has_ranges = True
        # Each request for a file takes one: a status, a number of bytes to break off after, or a
        # function of the content.
        self.mishaps = []

    def publish(self, name, files, configs=None, *, branch="main", access="public"):
        repository = self.repositories.setdefault(name, Repository(access))
        commit = hashlib.sha1(f"{name}{len(repository.commits)}".encode()).hexdigest()
        contents = {
            path: encoded(content, "PNG") if isinstance(content, np.ndarray) else content
            for path, content in ({".gitattributes": b"", "README.md": b"# Card"} | files).items()
        }
        repository.commits[commit] = ({"configs": configs} if configs else {}, contents)
        repository.branches[branch] = commit
        return commit

    @property
    def files_sent(self):
        return {path for path, _ in self.sent}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        url = urlsplit(self.path)
        route = r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(\w+)/([^/]+)/?(.*))?"
        if not (match := re.fullmatch(route, url.path)):
            return self.refuse(404)
        name, action, revision, path = (unquote(part or "") for part in match.groups())
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        repository = self.server.repositories.get(name)
        if token not in ("", TOKEN):
            message = {"X-Error-Message": "Invalid credentials in Authorization header"}
            return self.answer(401, b"", message)
        if not repository or (repository.access == "private" and not token):
            return self.refuse(404, "RepoNotFound") if token else self.refuse(401)
        commit = repository.branches.get(revision or "main", revision)
        if commit not in repository.commits:
            return self.refuse(404, "RevisionNotFound")
        card, files = repository.commits[commit]
        if action == "tree":
            return self.list(files, int(parse_qs(url.query).get("cursor", [0])[0]))
        if action != "resolve":
            return self.answer(200, json.dumps({"id": name, "sha": commit, "cardData": card}))
        if repository.access == "gated" and not token:
            return self.refuse(401, "GatedRepo")
        return self.send_file(path, files[path]) if path in files else self.refuse(404)

    def list(self, files, start):
        entries = [{"type": "directory", "path": "data", "oid": "0"}]
        for path, content in list(files.items())[start : start + PAGE]:
            entries.append({"type": "file", "path": path, "size": len(content), "oid": "0"})
            if path.endswith((".parquet", ".zip")):
                digest = hashlib.sha256(content).hexdigest()
                entries[-1]["lfs"] = {"oid": digest, "size": len(content), "pointerSize": 130}
        following = f"{self.server.url}{urlsplit(self.path).path}?cursor={start + PAGE}"
        link = {"Link": f'<{following}>; rel="next"'} if start + PAGE < len(files) else {}
        self.answer(200, json.dumps(entries), link)

    def send_file(self, path, content):
        mishap = self.server.mishaps.pop(0) if self.server.mishaps else None
        if isinstance(mishap, str):
            return self.refuse(int(mishap))
        content = mishap(content) if callable(mishap) else content
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(asked[1]) if asked and self.server.has_ranges else 0
        self.server.sent.append((path, start))
        span = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        limit = mishap if isinstance(mishap, int) else None
        return self.answer(206 if start else 200, content[start:], span if start else {}, limit)

    def refuse(self, status, code=None):
        self.answer(status, b"", {"X-Error-Code": code} if code else {})

    def answer(self, status, body, headers=None, limit=None):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for header in ((headers or {}) | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[:limit])

    def log_message(self, *_):
        pass
