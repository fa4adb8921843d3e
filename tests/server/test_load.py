"""The load generator, against a server that the test runs on a free port of loopback."""

import base64
import contextlib
import statistics
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from runner.server import http_client
from runner.server.http_client import HttpClient, PreparedRequest
from runner.server.load import send_block

DELAY = 0.01


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self, status=200, body=b"ok", length=None):
        self.send_response(status)
        self.send_header("Content-Length", str(length or len(body)))
        self.send_header("Location", "/queue")
        self.end_headers()
        self.wfile.write(body)

    def stream(self, pieces):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with contextlib.suppress(OSError):
            for _ in range(pieces):
                time.sleep(DELAY)
                self.wfile.write(b"5\r\ntoken\r\n")
            self.wfile.write(b"0\r\n\r\n")

    def do_GET(self):
        self.server.seen.append(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/queue":
            with self.server.turn:
                time.sleep(DELAY)
        elif self.path.startswith("/stream"):
            return self.stream(int(self.path.partition("?")[2]))
        # The connection closes without a word, as after a keep-alive timeout.
        self.close_connection = self.path in ("/closes", "/cut")
        status = {"/moved": 302, "/fails": 500}.get(self.path, 200)
        echo = f"{self.headers['Host']} {self.headers['X-Note']} ".encode() + body
        return self.answer(status, echo, 1000 if self.path == "/cut" else None)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.turn = [], threading.Lock()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def prepared(server, path, method="GET", body=b"", headers=()):
    job = {"method": method, "path": path, "headers": headers, "body": base64.b64encode(body)}
    return PreparedRequest(job, server.server_port, is_ipv6=False)


def block(server, *paths, **changes):
    plan = {"clients": 1, "rate": None, "seconds": 0, "least": 1, "settle": 0, "timeout": 5}
    return send_block([prepared(server, path) for path in paths], plan | changes)


def test_the_request_arrives_whole_and_names_the_server_as_its_host(server):
    request = prepared(server, "/echo", "POST", b"\0" * 300_000, [("X-Note", "hello")])
    with contextlib.closing(HttpClient(5)) as client:
        exchange = client.send(request, keeps=True)
    assert exchange.body == f"localhost:{server.server_port} hello ".encode() + b"\0" * 300_000


def test_a_block_of_several_clients_times_only_requests_that_met_a_full_queue(server):
    times = block(server, "/queue", clients=4, least=12, settle=None)["times"]
    assert len(times["times_ns"]) == 12 and times["settled"] >= 4
    assert statistics.fmean(times["times_ns"]) > 3 * DELAY * 1e9
    # By Little's law, the latency times the throughput is the number of clients.
    assert sum(times["times_ns"]) / times["wall_ns"] == pytest.approx(4, rel=0.4)


def test_a_block_has_each_request_equally_often(server):
    indexes = block(server, "/a", "/b", "/c", clients=2, seconds=0.02)["requests"]["indexes"]
    assert indexes.count(0) == indexes.count(1) == indexes.count(2) > 0


def test_at_a_fixed_rate_a_slow_server_does_not_slow_the_requests(server):
    result = block(server, "/queue", rate=4 / DELAY, least=20, settle=None)
    times = result["times"]["times_ns"]
    assert len(times) == 20 and result["requests"]["clients"] > 5
    assert max(times) > 10 * DELAY * 1e9
    assert result["times"]["wall_ns"] > 15 * DELAY * 1e9
    assert len(server.seen) <= 40


def test_latency_counts_from_when_a_request_was_due(server, monkeypatch):
    monkeypatch.setattr("runner.server.load.MAX_OPEN_REQUESTS", 1)
    times = block(server, "/queue", rate=4 / DELAY, least=20, settle=None)["times"]["times_ns"]
    assert times[-1] > 14 * DELAY * 1e9


def test_a_streamed_response_has_an_earlier_first_byte(server):
    result = block(server, "/stream?20", settle=None)
    [first_byte], [whole] = result["requests"]["first_byte_ns"], result["times"]["times_ns"]
    assert DELAY * 1e9 <= first_byte < whole - 10 * DELAY * 1e9


@pytest.mark.parametrize("rate", [None, 200])
def test_a_connection_that_the_server_has_closed_is_no_error(server, rate):
    result = block(server, "/closes", least=6, rate=rate)
    assert result["requests"]["statuses"] == {"200": 6}


@pytest.mark.parametrize(
    ("path", "outcome"), [("/fails", "500"), ("/moved", "302"), ("/cut", "incomplete response")]
)
def test_a_failure_is_counted_and_has_no_latency(server, path, outcome):
    result = block(server, "/good", path, least=6)
    assert result["requests"]["statuses"] == {"200": 3, outcome: 3}
    assert (result["requests"]["errors"], result["requests"]["indexes"]) == (3, [0, 0, 0])
    assert "/queue" not in server.seen


def test_an_endless_response_ends_the_block(server, monkeypatch):
    assert block(server, "/stream?500", timeout=0.1)["fatal"] == (0, "timeout")
    monkeypatch.setattr(http_client, "MAX_RESPONSE_BYTES", 12)
    assert block(server, "/stream?500")["fatal"] == (0, "response too large")


def test_a_block_is_bounded_in_count(server, monkeypatch):
    monkeypatch.setattr("runner.server.load.MAX_TIMED_REQUESTS", 10)
    assert len(block(server, "/good", seconds=600)["times"]["times_ns"]) == 10
