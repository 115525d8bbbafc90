"""A Hugging Face hub on loopback, with one repository."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME = "hf:someone/model"


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append((self.path, self.headers["User-Agent"]))
        revision, _, name = self.path.removeprefix("/someone/model/resolve/").partition("/")
        commit = list(hub.commits)[-1] if revision == "main" else revision
        content = b"[]" if "/tree/" in self.path else hub.commits.get(commit, {}).get(name)
        self.send_response(404 if content is None else 200)
        if content is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(content := content or b"").hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *arguments):
        pass


class _Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.requests = {}, []

    def push(self, folder):
        """Makes the folder's files the newest commit, and returns its hash."""
        commit = f"{len(self.commits) + 1:040x}"
        self.commits[commit] = {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
        return commit


@contextmanager
def local_hub(cache, monkeypatch):
    """Points this process's hub client at a new hub and an empty cache."""
    from huggingface_hub import constants, hf_api

    with _Hub() as hub:
        url = f"http://127.0.0.1:{hub.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(hf_api.api, "endpoint", url)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
