"""As much of the Hugging Face Hub as pushing and downloading need, on loopback."""

import base64
import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.heads, self.requests = {}, {}, 0
        self.refused = None
        """A repository that the token may not create."""

    def files(self, repo, revision="main"):
        return self.commits.get(self.heads.get(repo) if revision == "main" else revision, {})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        reply = {}
        if self.path == "/api/repos/create":
            hub.created = json.loads(body)
            repo = f"{hub.created['organization']}/{hub.created['name']}"
            if repo == hub.refused:
                return self.answer(403, b'{"error": "You lack the rights"}')
            reply = {"url": f"{hub.url}/{repo}"}
        elif "/preupload/" in self.path:
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            reply = {"files": [file | plain for file in json.loads(body)["files"]]}
        elif "/commit/" in self.path:
            repo = self.path.removeprefix("/api/models/").partition("/commit/")[0]
            files = dict(hub.files(repo))
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            head = hub.heads[repo] = hashlib.sha1(body).hexdigest()
            hub.commits[head] = files
            reply = {"commitOid": head, "commitUrl": f"{hub.url}/{repo}/commit/{head}"}
        return self.answer(200, json.dumps(reply).encode())

    def do_GET(self):
        repo, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        if (data := self.server.files(repo, revision).get(name)) is None:
            code = "EntryNotFound" if repo in self.server.heads else "RepoNotFound"
            self.answer(404, b"", {"X-Error-Code": code})
        else:
            commit = self.server.heads[repo] if revision == "main" else revision
            self.answer(
                200, data, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest()}
            )

    do_HEAD = do_GET

    def answer(self, status, body, headers=()):
        self.server.requests += 1
        self.send_response(status)
        for key, value in (dict(headers) | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass
