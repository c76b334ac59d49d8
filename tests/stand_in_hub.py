"""The few routes of the Hub that pushing and loading a model or a data set use, on loopback."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_REPO = r"([^/]+/[^/]+)"


class StandInHub(ThreadingHTTPServer):
    """`repos` maps names to files and their bytes, with "name@branch" for a branch other than main.

    A repository with "flaky" in its name refuses its first commit, one with "gated" is read only with the token
    "hf_dummy_reader", and one with "busy" answers 503 when its card is read.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.lfs_objects, self.lfs_paths, self.refused = {}, {}, set(), set()
        self.private = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def at(self, repo, revision):
        """The key in `repos` of a branch or a commit."""
        branches = [key for key in self.repos if key.startswith(f"{repo}@")]
        return next((key for key in branches if revision in (key.split("@")[1], self.commit_of(key))), repo)

    def commit_of(self, repo):
        return hashlib.sha1(repr(sorted(self.repos[repo].items())).encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    # Each reply's body would wait 40 ms for its headers to be acknowledged.
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle_any(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlsplit(self.path).path)
        routes = {
            "/api/repos/create": self.create,
            "/api/validate-yaml": lambda _: self.reply({}),
            f"/api/models/{_REPO}/branch/(.*)": self.branch,
            f"/api/models/{_REPO}/preupload/.*": self.preupload,
            f"/api/models/{_REPO}/commit/(.*)": self.commit,
            f"/api/(?:model|dataset)s/{_REPO}/tree/([^/]+)(?:/(.*))?": self.tree,
            f"/api/datasets/{_REPO}/paths-info/(.*)": lambda *arguments: self.tree(*arguments, ""),
            f"/api/(?:model|dataset)s/{_REPO}(?:/revision/(.*))?": self.info,
            rf"/{_REPO}\.git/info/lfs/objects/batch": self.lfs_batch,
            "/lfs/(.*)": self.lfs_put,
            f"/(?:datasets/)?{_REPO}/resolve/([^/]+)/(.*)": self.resolve,
        }
        if "gated" in path and self.headers.get("Authorization") != "Bearer hf_dummy_reader":
            return self.reply({}, 401, X_Error_Code="RepoNotFound")
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, path):
                return route(body, *match.groups())
        return self.reply({"error": f"no route {path}"}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = handle_any

    def reply(self, content, status=200, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(content)}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def create(self, body):
        request = json.loads(body)
        repo = f"{request.get('organization') or 'user'}/{request['name']}"
        if repo not in self.server.repos and (request.get("private") or request.get("visibility") == "private"):
            self.server.private.add(repo)
        self.server.repos.setdefault(repo, {})
        self.reply({"url": f"{self.server.url}/{repo}", "name": repo})

    def branch(self, _, repo, name):
        if name != "main":
            self.server.repos.setdefault(f"{repo}@{name}", dict(self.server.repos[repo]))
        self.reply({})

    def info(self, _, repo, revision):
        key, private = self.server.at(repo, revision), repo in self.server.private
        files = [{"rfilename": name} for name in self.server.repos[key]]
        self.reply({"id": repo, "sha": self.server.commit_of(key), "siblings": files, "private": private})

    def tree(self, _, repo, revision, folder):
        repo = self.server.at(repo, revision)
        files = [(name, data) for name, data in self.server.repos[repo].items() if name.startswith(folder or "")]
        if folder and not files:
            return self.reply({}, 404, X_Error_Code="EntryNotFound")
        return self.reply(
            [{"type": "file", "path": name, "size": len(data), "oid": _digest(data)} for name, data in files]
        )

    def preupload(self, body, _):
        paths = [file["path"] for file in json.loads(body)["files"]]
        modes = {path: "lfs" if path.endswith((".safetensors", ".bin")) else "regular" for path in paths}
        self.reply({"files": [{"path": path, "uploadMode": modes[path], "shouldIgnore": False} for path in paths]})

    def lfs_batch(self, body, _):
        objects = json.loads(body)["objects"]
        for item in objects:
            item["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{item['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def lfs_put(self, body, oid):
        self.server.lfs_objects[oid] = body
        self.reply({}, 200 if _digest(body) == oid else 400)

    def commit(self, body, name, revision):
        repo = self.server.at(name, revision)
        if "flaky" in repo and repo not in self.server.refused:
            self.server.refused.add(repo)
            return self.reply({"error": "Storage quota reached"}, 403)
        for line in map(json.loads, body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                self.server.repos[repo][value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                self.server.repos[repo][value["path"]] = self.server.lfs_objects[value["oid"]]
                self.server.lfs_paths.add(f"{repo}/{value['path']}")
            elif line["key"] == "deletedFile":
                del self.server.repos[repo][value["path"]]
        commit = self.server.commit_of(repo)
        return self.reply({"commitUrl": f"{self.server.url}/{name}/commit/{commit}", "commitOid": commit})

    def resolve(self, _, repo, revision, name):
        if "busy" in repo and name == "README.md":
            return self.reply({}, 503)
        repo = self.server.at(repo, revision)
        commit = self.server.commit_of(repo)
        if name not in self.server.repos[repo]:
            return self.reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        data = self.server.repos[repo][name]
        return self.reply(data, ETag=f'"{_digest(data)}"', X_Repo_Commit=commit)


def _digest(data):
    return hashlib.sha256(data).hexdigest()
