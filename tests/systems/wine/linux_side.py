"""What windows_side.py connects to, on loopback: this Linux as a distribution, and its daemon."""

import contextlib
import json
import os
import socket
import socketserver
import struct
import subprocess
import threading


def _pump(read, write, finish=lambda: None):
    def copy():
        with contextlib.suppress(OSError):
            while data := read(65536):
                write(data)
        with contextlib.suppress(OSError):
            finish()

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread


@contextlib.contextmanager
def _serving(handle):
    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

    Handler.handle = handle
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def distribution(variables):
    def run(client):
        pipe, sending = subprocess.PIPE, threading.Lock()
        command = json.loads(client.rfile.readline())
        env = {**os.environ, **variables}

        def send(stream, number, data=b""):
            with sending:
                client.wfile.write(struct.pack("!BI", stream, number) + data)

        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env)

        def feed(data):
            process.stdin.write(data)
            process.stdin.flush()

        _pump(client.rfile.read1, feed, process.stdin.close)
        for output in (
            _pump(process.stdout.read1, lambda data: send(1, len(data), data)),
            _pump(process.stderr.read1, lambda data: send(2, len(data), data)),
        ):
            output.join()
        send(0, process.wait() % 256)

    return _serving(run)


def daemon(path):
    def relay(client):
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(path)
            _pump(client.request.recv, link.sendall, lambda: link.shutdown(socket.SHUT_WR))
            _pump(link.recv, client.request.sendall).join()

    return _serving(relay)
