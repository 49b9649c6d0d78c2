"""A mock Hub on loopback that accepts uploads, enforces repository visibility, and can inject upload failures."""

import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
import threading
import uuid
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
import yaml

TOKEN = "hf_" + "t" * 34
_LFS_SUFFIXES = (".tar", ".safetensors", ".mp4", ".png", ".flac", ".wav", ".parquet")
_REPO_ID = r"(?P<id>[\w.-]+/[\w.-]+?)"
_API_ROUTE = re.compile(
    rf"/api/(?P<type>model|dataset|space)s/{_REPO_ID}(?:/(?P<verb>[\w-]+)/(?P<revision>[^/]+)/?(?P<path>.*))?"
)
_FILE_ROUTE = re.compile(
    rf"(?:/(?P<type>dataset|space)s)?/{_REPO_ID}"
    r"(?:\.git/info/lfs/objects/batch|/(?P<verb>resolve)/(?P<revision>[^/]+)/(?P<path>.*))"
)


@dataclass
class Repository:
    private: bool
    branches: dict = field(default_factory=lambda: {"main": {".gitattributes": b""}})
    messages: list = field(default_factory=list)
    is_xet_v2: bool = False  # large files have a Xet hash and no SHA-256, and git uses SHA-256
    snapshots: dict = field(default_factory=dict)  # the files of each commit, by its hash
    salt: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def files(self):
        return self.branches["main"]

    @property
    def sha(self):
        return self.resolve_revision("main")

    def resolve_revision(self, revision):
        """Return the commit hash, or None. It depends on the content, so a test may edit `files` directly."""
        if revision not in self.branches:
            return revision if revision in self.snapshots else None
        files = self.branches[revision]
        commit_hash = hashlib.sha1(f"{self.salt} {hash(frozenset(files.items()))}".encode()).hexdigest()
        self.snapshots.setdefault(commit_hash, dict(files))
        return commit_hash

    @property
    def card(self):
        return self.files["README.md"].decode()

    @property
    def front_matter(self):
        return yaml.safe_load(self.card.split("---\n")[1])

    def download(self, directory):
        for name, content in self.files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(content)
        return directory


class MockHub(ThreadingHTTPServer):
    """`repos` is keyed by `(repo_type, repo_id)`. Requests beyond `uploads_left` and `commits_left` are rejected."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.repos, self.blobs = f"http://127.0.0.1:{self.server_port}", {}, {}
        self.uploads, self.uploads_left, self.requests = [], float("inf"), 0
        self.commits_left, self.has_paid_plan, self.lfs_suffixes = float("inf"), True, _LFS_SUFFIXES
        self.lock = threading.Lock()

    def create_environment(self, home):
        settings = {"HF_ENDPOINT": self.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": TOKEN, "HF_HOME": str(home)}
        return os.environ | settings | {"HF_HUB_DISABLE_XET": "1", "GRADIO_ANALYTICS_ENABLED": "False"}


@contextmanager
def run_mock_hub():
    """Yield a running `MockHub`, and point this process's Hub clients at it."""
    from datasets import config as datasets_config
    from huggingface_hub import constants

    with MockHub() as hub, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=hub.serve_forever, args=(0.02,)).start()
        patch.setattr(constants, "ENDPOINT", hub.url)
        # The libraries derive these URL templates from HF_ENDPOINT at import time.
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
        patch.setattr(datasets_config, "HF_ENDPOINT", hub.url)
        patch.setattr(datasets_config, "HUB_DATASETS_URL", hub.url + "/datasets/{repo_id}/resolve/{revision}/{path}")
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        patch.setenv("HF_TOKEN", TOKEN)
        try:
            yield hub
        finally:
            hub.shutdown()


def get_python_without_package(environment):
    """Return a Python command and environment without mugen_story. `-S` skips the editable installation's hook."""
    return [sys.executable, "-S"], environment | {"PYTHONPATH": sysconfig.get_path("purelib")}


def run_script(python, environment, script, directory, **variables):
    """Run `script` in a new process with `variables` as globals, and return the dictionary `results` that it fills."""
    code = f"import json\nglobals().update(json.loads(input()))\nresults = {{}}\n{script}\nprint(json.dumps(results))"
    process = subprocess.run(
        [*python, "-c", code],
        input=json.dumps(variables),
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[-4000:]
    return json.loads(process.stdout.splitlines()[-1])


def _compute_xet_hash(content):
    import hf_xet

    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "content")).write_bytes(content)
        return hf_xet.hash_files([str(path)])[0].hash


def _count_largest_directory(names):
    entries = {entry for name in map(PurePosixPath, names) for entry in (name, *name.parents[:-1])}
    return max(Counter(entry.parent for entry in entries).values(), default=0)


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        hub, address = self.server, urlsplit(self.path)
        self.query, self.body = parse_qs(address.query), self.rfile.read(int(self.headers["Content-Length"] or 0))
        is_authenticated = self.headers["Authorization"] == f"Bearer {TOKEN}"
        with hub.lock:
            hub.requests += 1
            if address.path.startswith("/blobs/"):
                return self.store_blob(address.path.removeprefix("/blobs/"))
            if address.path == "/api/validate-yaml":
                return self.send_reply({})
            if address.path in ("/api/whoami-v2", "/api/repos/create"):
                if not is_authenticated:
                    return self.send_reply({"error": "Invalid token"}, 401)
                return self.create_repository(json.loads(self.body)) if self.body else self.send_reply({"name": "me"})
            route = _API_ROUTE.fullmatch(address.path) or _FILE_ROUTE.fullmatch(address.path)
            repo = route and hub.repos.get((route["type"] or "model", route["id"]))
            if not repo or (repo.private and not is_authenticated):
                return self.send_reply({"error": "Repository not found"}, 404, "RepoNotFound")
            verb = route["verb"] or ("batch" if self.body else "revision")
            revision = unquote(route["revision"] or "main")
            base_revision = "main" if verb == "branch" else revision
            self.commit_hash = repo.resolve_revision(base_revision)
            if self.commit_hash is None:
                return self.send_reply({"error": "Revision not found"}, 404, "RevisionNotFound")
            files = repo.branches.get(base_revision, repo.snapshots[self.commit_hash])
            self.repo_id, self.revision, self.file_path = route["id"], revision, unquote(route["path"] or "")
            return getattr(self, "on_" + verb.replace("-", "_"))(repo, files)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def create_repository(self, request):
        repo_type, repo_id = request.get("type", "model"), f"{request['organization'] or 'me'}/{request['name']}"
        if not repo_id.startswith("me/"):
            return self.send_reply({"error": "You have no rights in this namespace"}, 403)
        if repo_type == "space" and request["sdk"] != "static" and not self.server.has_paid_plan:
            return self.send_reply({"error": "Gradio Spaces require a PRO subscription"}, 402)
        prefix = "" if repo_type == "model" else f"{repo_type}s/"
        url = {"url": f"{self.server.url}/{prefix}{repo_id}"}
        if (repo_type, repo_id) in self.server.repos:
            return self.send_reply(url, 409)
        repo = self.server.repos[repo_type, repo_id] = Repository(request.get("visibility") == "private")
        repo.files.update({"README.md": b"---\nsdk: gradio\n---\n"} if repo_type == "space" else {})
        return self.send_reply(url)

    def store_blob(self, oid):
        if self.server.uploads_left <= 0:
            return self.send_reply({"error": "The storage is unavailable"}, 400)
        self.server.uploads_left -= 1
        self.server.uploads.append(oid)
        self.server.blobs[oid] = self.body
        return self.send_reply({})

    def get_upload_mode(self, repo, path):
        if not path.endswith(self.server.lfs_suffixes):
            return "regular"
        return "xet" if repo.is_xet_v2 else "lfs"

    def create_tree_entry(self, repo, path, content):
        entry, mode = {"type": "file", "path": path, "size": len(content)}, self.get_upload_mode(repo, path)
        if mode == "regular":
            git_hash = hashlib.sha256 if repo.is_xet_v2 else hashlib.sha1
            return entry | {"oid": git_hash(b"blob %d\0" % len(content) + content).hexdigest()}
        if mode == "xet":
            return entry | {"oid": "0" * 64, "xetHash": _compute_xet_hash(content)}
        lfs_metadata = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
        return entry | {"oid": "0" * 40, "lfs": lfs_metadata}

    def on_revision(self, repo, files):
        siblings = [{"rfilename": name} for name in files]
        self.send_reply({"id": self.repo_id, "sha": self.commit_hash, "private": repo.private, "siblings": siblings})

    def on_tree(self, repo, files):
        prefix = f"{self.file_path}/" if self.file_path else ""
        entries = {
            name: self.create_tree_entry(repo, name, content)
            for name, content in files.items()
            if name.startswith(prefix)
        }
        if not entries:
            return self.send_reply({"error": "Entry not found"}, 404, "EntryNotFound")
        for name in list(entries):
            while (name := name.rpartition("/")[0]).startswith(prefix) and name:
                entries[name] = {"type": "directory", "path": name, "size": 0, "oid": "0" * 40}
        is_recursive = self.query.get("recursive", [""])[0].lower() == "true"
        return self.send_reply(
            [entry for name, entry in entries.items() if is_recursive or "/" not in name.removeprefix(prefix)]
        )

    def on_paths_info(self, repo, files):
        self.send_reply(
            [
                self.create_tree_entry(repo, name, files[name])
                for name in parse_qs(self.body.decode())["paths"]
                if name in files
            ]
        )

    def on_resolve(self, repo, files):
        if self.file_path not in files:
            return self.send_reply({"error": "Entry not found"}, 404, "EntryNotFound", self.commit_hash)
        content = files[self.file_path]
        if byte_range := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""):
            return self.send_reply(
                content[int(byte_range[1]) : int(byte_range[2] or len(content)) + 1], 206, commit=self.commit_hash
            )
        return self.send_reply(content, commit=self.commit_hash)

    def on_branch(self, repo, files):
        repo.branches.setdefault(self.revision, dict(files))
        self.send_reply({})

    def on_preupload(self, repo, files):
        modes = [
            {"path": entry["path"], "uploadMode": self.get_upload_mode(repo, entry["path"])}
            for entry in json.loads(self.body)["files"]
        ]
        self.send_reply({"files": [mode | {"shouldIgnore": False} for mode in modes]})

    def on_batch(self, repo, files):
        objects = json.loads(self.body)["objects"]
        for entry in objects:
            if entry["oid"] not in self.server.blobs:
                entry["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{entry['oid']}"}}
        self.send_reply({"transfer": "basic", "objects": objects})

    def on_commit(self, repo, files):
        if self.server.commits_left <= 0:
            return self.send_reply({"error": "The repository is locked"}, 400)
        header, *operations = map(json.loads, self.body.splitlines())
        new_files = dict(files)
        for key, value in ((operation["key"], operation["value"]) for operation in operations):
            if key == "deletedFile":
                del new_files[value["path"]]
            elif key == "file":
                new_files[value["path"]] = base64.b64decode(value["content"])
            else:
                new_files[value["path"]] = self.server.blobs[value["oid"]]
        if _count_largest_directory(new_files) > 10_000:
            return self.send_reply({"error": "Each directory can contain up to 10000 files"}, 400)
        self.server.commits_left -= 1
        repo.messages.append(header["value"]["summary"])
        url, revision, reply = f"{self.server.url}/{self.repo_id}", self.revision, {}
        if self.query.get("create_pr"):
            pull_request_id = 1 + sum(branch.startswith("refs/pr/") for branch in repo.branches)
            revision, reply = f"refs/pr/{pull_request_id}", {"pullRequestUrl": f"{url}/discussions/{pull_request_id}"}
        branch_files = repo.branches.setdefault(revision, {})
        branch_files.clear()
        branch_files.update(new_files)
        commit_hash = repo.resolve_revision(revision)
        return self.send_reply(reply | {"commitOid": commit_hash, "commitUrl": f"{url}/commit/{commit_hash}"})

    def send_reply(self, content, status=200, error="", commit=""):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        headers = {"Content-Length": len(body), "ETag": hashlib.sha1(body).hexdigest()}
        for name, value in (headers | {"X-Repo-Commit": commit, "X-Error-Code": error}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *args):
        pass
