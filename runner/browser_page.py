"""A page in Chromium that answers calls. It is served on loopback, cross-origin isolated."""

from __future__ import annotations

import contextlib
import json
import os
import pkgutil
import queue
import secrets
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from . import processes
from .channel import Json, RunnerError
from .chromium import Chromium
from .protocol import WorkerJob

_DOCUMENT = b'<!doctype html><link rel="icon" href="data:,"><script type="module" src="page.js">'
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".wasm": "application/wasm",
}
# Isolation gives the page threads, and a clock of microseconds.
_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Cache-Control": "no-store",
}


class _Server(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        # Other users of the machine can reach loopback too.
        self.prefix = f"/{secrets.token_hex(16)}/"
        self.files: dict[str, bytes | Path] = {}
        self.fetched: list[str] = []
        self.calls: queue.Queue[Json] = queue.Queue()
        self.replies: queue.Queue[Json] = queue.Queue()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def _name(self) -> str | None:
        path, prefix = urllib.parse.unquote(self.path), self.server.prefix
        return path[len(prefix) :] if path.startswith(prefix) else None

    def _send(self, body: bytes, kind: str = "application/octet-stream") -> None:
        self.send_response(200)
        for name, value in {**_HEADERS, "Content-Type": kind}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        name = self._name() or ""
        if name == "alive":
            # Never answered: the connection ends when the page does.
            with contextlib.suppress(OSError):
                self.rfile.read(1)
            self.server.replies.put({"error": "the page crashed, perhaps for lack of memory"})
        elif (content := self.server.files.get(name)) is not None:
            self.server.fetched.append(name)
            body = content if isinstance(content, bytes) else content.read_bytes()
            self._send(body, _TYPES.get(os.path.splitext(name)[1], "application/octet-stream"))
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        """The page hands in a reply, and waits for the next call."""
        if self._name() != "next":
            self.send_error(404)
            return
        self.server.replies.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self._send(json.dumps(self.server.calls.get()).encode())

    def log_message(self, *_: Any) -> None:
        """A line for each request would be written while the page is timed."""


def _script(name: str) -> bytes:
    return pkgutil.get_data(__package__ or "", f"engines/web/{name}.js") or b""


class BrowserPage:
    def __init__(self, job: WorkerJob, gpu: bool) -> None:
        browser = job["browser"]
        assert browser
        self._server = _Server()
        self.files, self.fetched = self._server.files, self._server.fetched
        self.files["index.html"] = _DOCUMENT + b"</script>"
        self.files.update({"page.js": _script("page"), "engine.js": _script(job["engine"])})
        library = Path(browser["library"]).iterdir()
        self.files.update({f"runtime/{path.name}": path for path in library})
        threading.Thread(target=self._server.serve_forever, args=(60,), daemon=True).start()
        url = f"http://127.0.0.1:{self._server.server_port}{self._server.prefix}index.html"
        self.browser = Chromium(browser, url, gpu)
        self._reply()

    def _reply(self) -> Any:
        while True:
            with contextlib.suppress(queue.Empty):
                reply = self._server.replies.get(timeout=1)
                break
            if (code := self.browser.process.poll()) is not None:
                raise RunnerError(f"the browser {processes.describe_exit(code)}. See the log.")
        for line in reply.get("printed", ()):
            print(line, flush=True)
        if "error" in reply:
            raise RunnerError(
                f"in the browser, {' '.join(reply['error'].split())[:600].rstrip('.')}."
            )
        return reply.get("result")

    def call(self, name: str, *arguments: Any) -> Any:
        self._server.calls.put({"name": name, "arguments": arguments})
        return self._reply()
