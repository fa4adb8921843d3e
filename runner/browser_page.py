"""Opens a page in Chromium and calls the page's JavaScript functions from Python.

A local HTTP server on the loopback address serves the page and carries the calls.
"""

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

_INDEX_HTML = b'<!doctype html><link rel="icon" href="data:,"><script type="module" src="page.js">'
_CONTENT_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".wasm": "application/wasm",
}
# Cross-origin isolation gives the page threads and a clock with microsecond resolution.
_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Cache-Control": "no-store",
}


class _PageServer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _PageRequestHandler)
        # The secret prefix keeps out the machine's other users, who can also reach loopback.
        self.prefix = f"/{secrets.token_hex(16)}/"
        self.files: dict[str, bytes | Path] = {}
        self.fetched: list[str] = []
        self.calls: queue.Queue[Json] = queue.Queue()
        self.replies: queue.Queue[Json] = queue.Queue()


class _PageRequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _PageServer

    def _file_name(self) -> str | None:
        path, prefix = urllib.parse.unquote(self.path), self.server.prefix
        return path[len(prefix) :] if path.startswith(prefix) else None

    def _send(self, body: bytes, content_type: str = "application/octet-stream") -> None:
        self.send_response(200)
        for name, value in {**_HEADERS, "Content-Type": content_type}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        name = self._file_name() or ""
        if name == "alive":
            # This request is never answered, so its connection closes only when the page dies.
            with contextlib.suppress(OSError):
                self.rfile.read(1)
            self.server.replies.put({"error": "the page crashed, perhaps for lack of memory"})
        elif (content := self.server.files.get(name)) is not None:
            self.server.fetched.append(name)
            body = content if isinstance(content, bytes) else content.read_bytes()
            self._send(
                body, _CONTENT_TYPES.get(os.path.splitext(name)[1], "application/octet-stream")
            )
        else:
            self.send_error(404)

    def do_POST(self) -> None:
        """Receives the page's reply to the last call, and responds with the next call."""
        if self._file_name() != "next":
            self.send_error(404)
            return
        self.server.replies.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self._send(json.dumps(self.server.calls.get()).encode())

    def log_message(self, *_: Any) -> None:
        """Logs nothing, since a log line would be written while the page is being timed."""


def _read_script(name: str) -> bytes:
    return pkgutil.get_data(__package__ or "", f"engines/web/{name}.js") or b""


class BrowserPage:
    """A page that runs a browser engine. The page can fetch every entry of `files` by name."""

    def __init__(self, job: WorkerJob, gpu: bool) -> None:
        browser = job["browser"]
        assert browser
        self._server = _PageServer()
        self.files, self.fetched = self._server.files, self._server.fetched
        self.files["index.html"] = _INDEX_HTML + b"</script>"
        self.files.update(
            {"page.js": _read_script("page"), "engine.js": _read_script(job["engine"])}
        )
        library_files = Path(browser["library"]).iterdir()
        self.files.update({f"runtime/{path.name}": path for path in library_files})
        threading.Thread(target=self._server.serve_forever, args=(60,), daemon=True).start()
        url = f"http://127.0.0.1:{self._server.server_port}{self._server.prefix}index.html"
        self.browser = Chromium(browser, url, gpu)
        self._wait_for_reply()

    def _wait_for_reply(self) -> Any:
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
        """Calls the page's function `name`, and returns the result."""
        self._server.calls.put({"name": name, "arguments": arguments})
        return self._wait_for_reply()
