"""A server on loopback with files, and an API that answers as OPUS's does (github.com/Helsinki-NLP/OPUS-API)."""

import hashlib
import io
import json
import threading
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        server.requests.append((address.path, self.headers["Range"]))
        if server.statuses:
            self.send_error(server.statuses.pop(0))
        elif address.path == "/opusapi":
            self._send(200, json.dumps({"corpora": server.answer(dict(parse_qsl(address.query)))}).encode())
        elif (content := server.files.get(address.path)) is None:
            self.send_error(404)
        else:
            self._send_file(content, f'"{hashlib.md5(content).hexdigest()}"')

    def _send_file(self, content, tag):
        limit = self.server.limits.pop(0) if self.server.limits else None
        if not (self.server.has_ranges and self.headers["Range"] and self.headers["If-Range"] == tag):
            return self._send(200, content, {"ETag": tag}, limit)
        if (start := int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))) >= len(content):
            return self.send_error(416)
        headers = {"ETag": tag, "Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        self._send(206, content[start:], headers, limit)

    def _send(self, status, content, headers=None, limit=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(content)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content[:limit])

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    """The next replies fail with `statuses`, and the next files break off after `limits` bytes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.rows, self.requests, self.statuses, self.limits, self.has_ranges = {}, [], [], [], [], True

    def publish(self, corpus, version, texts):
        """Adds a pair, whose `texts` are lines by language, and makes its version the latest."""
        (source, target), pair = texts, "-".join(texts)
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for code, lines in (texts | {"xml": ["<cesAlign/>"]}).items():
                archive.writestr(f"{corpus}.{pair}.{code}", "".join(f"{line}\n" for line in lines))
            archive.writestr("README", "About.")
            archive.writestr("LICENSE", "None.")
        self.files[path := f"/OPUS-{corpus}/{version}/moses/{pair}.txt.zip"] = content.getvalue()
        row = {"corpus": corpus, "version": version, "source": source, "target": target, "documents": ""}
        row |= {"alignment_pairs": len(texts[source]), "id": len(self.rows)}
        row |= {"source_tokens": len(" ".join(texts[source]).split()), "target_tokens": ""}
        self.rows.append(row | {"preprocessing": "moses", "url": self.url + path, "size": content.tell() // 1024})
        self.rows.append(row | {"preprocessing": "tmx", "url": f"{self.url}/{pair}.tmx.gz", "size": ""})
        for each in self.rows:
            each |= {"latest": str(each["version"] == version)} if each["corpus"] == corpus else {}
        return path

    def answer(self, query):
        if query.get("version") == "latest":
            query["latest"], _ = "True", query.pop("version")
        if query.pop("corpora", None):
            return sorted({row["corpus"] for row in self.rows})
        return [row for row in self.rows if query.items() <= row.items()]


@contextmanager
def local_opus(cache, monkeypatch):
    """Points this process, and those that it starts, at a new server and an empty cache."""
    with _Server() as server:
        monkeypatch.setenv("M2SCALE_OPUS_API", f"{server.url}/opusapi")
        monkeypatch.setenv("M2SCALE_CACHE", str(cache))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
