"""Sends one block of requests: from clients that wait for their responses, or at a fixed rate.

Requests are numbered in the order in which they are sent. The timed requests are a range of these
numbers. Earlier requests warm the server up, and later requests keep the load constant until the
last timed request has its response.
"""

from __future__ import annotations

import collections
import math
import threading
import time
from time import perf_counter_ns
from typing import TypedDict

from ..protocol import RequestsReply, StreamTimesReply
from .http_client import (
    REFUSED,
    TIMED_OUT,
    TOO_LARGE,
    Exchange,
    HttpClient,
    PreparedRequest,
    is_success,
)

MAX_TIMED_REQUESTS = 20_000
MAX_OPEN_REQUESTS = 256
# After one of these outcomes the block ends, because more requests would only add waiting.
_FATAL_OUTCOMES = (REFUSED, TIMED_OUT, TOO_LARGE)
# A rate needs a moment for its first thread to start.
_LEAD_NS = 1_000_000


class LoadPlan(TypedDict):
    """The size and the kind of one block."""

    clients: int
    # The requests per second, or None for clients that wait for their responses.
    rate: float | None
    # The timed part lasts at least `seconds`, and has at least `least` requests.
    seconds: float
    least: int
    # The seconds of warm-up. 0 is the shortest warm-up, and None is no warm-up.
    settle: float | None
    # The seconds that one request may take.
    timeout: float


class LoadResult(TypedDict):
    """The result of one block."""

    times: StreamTimesReply
    requests: RequestsReply
    # The index and the outcome of a request that ended the block early.
    fatal: tuple[int, str] | None


class _Load:
    """The state that the threads of one block share."""

    def __init__(self, requests: list[PreparedRequest], plan: LoadPlan) -> None:
        self._requests, self._plan = requests, plan
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._stop = threading.Event()
        self._next_number = 0
        # The numbers of the timed requests are from `_first` up to, but not including, `_end`.
        self._first = self._end = math.inf
        self._timed: dict[int, Exchange] = {}
        self._sent_count = 0
        self._fatal: tuple[int, str] | None = None
        self._began = perf_counter_ns()

    def _add_client(self) -> None:
        thread = threading.Thread(target=self._send_requests, daemon=True)
        self._threads.append(thread)
        thread.start()

    def _send_requests(self) -> None:
        """Runs on the thread of each client until the block ends."""
        raise NotImplementedError

    def _record(self, number: int, exchange: Exchange) -> None:
        """Stores a result. The caller holds the lock."""
        self._sent_count += 1
        if self._first <= number < self._end:
            self._timed[number] = exchange
        if exchange.outcome in _FATAL_OUTCOMES:
            self._fatal = self._fatal or (number % len(self._requests), exchange.outcome)
            self._stop.set()
        elif len(self._timed) >= self._end - self._first:
            self._stop.set()

    def _wall_ns(self) -> int:
        """Returns the time in which the server handled the timed requests."""
        raise NotImplementedError

    def _client_count(self) -> int:
        return self._plan["clients"]

    def run(self) -> LoadResult:
        cpu_ns = time.process_time_ns()
        for _ in range(self._plan["clients"]):
            self._add_client()
        # A thread may add another thread to the list, but only before the thread itself ends.
        for thread in self._threads:
            thread.join()
        cpu_ns = time.process_time_ns() - cpu_ns
        timed = sorted(self._timed.items())
        good = [(number, exchange) for number, exchange in timed if is_success(exchange.outcome)]
        return {
            "times": {
                "times_ns": [exchange.ended - exchange.sent for _, exchange in good],
                "wall_ns": 1 if self._fatal else max(1, self._wall_ns()),
                "settled": self._sent_count - len(timed),
            },
            "requests": {
                "indexes": [number % len(self._requests) for number, _ in good],
                "first_byte_ns": [exchange.first_byte - exchange.sent for _, exchange in good],
                "statuses": collections.Counter(exchange.outcome for _, exchange in timed),
                "errors": len(timed) - len(good),
                "clients": self._client_count(),
                "generator_cpu_ns": cpu_ns * len(timed) // max(1, self._sent_count),
            },
            "fatal": self._fatal,
        }


class _WaitingClients(_Load):
    """A closed loop: each client sends its next request as soon as it has a response."""

    def __init__(self, requests: list[PreparedRequest], plan: LoadPlan) -> None:
        super().__init__(requests, plan)
        clients, kinds = plan["clients"], len(requests)
        # Responses may arrive in batches of one for each client, so a block has whole batches if
        # that is affordable. A block always has each request equally often.
        common = clients * kinds // math.gcd(clients, kinds)
        is_affordable = common <= 4 * max(clients, kinds)
        self._step = common if is_affordable else kinds * math.ceil(clients / kinds)
        # The first request of each client meets an empty queue, so that request is never timed.
        self._warm_up_count = clients if clients > 1 or plan["settle"] is not None else 0
        self._window = [0, 0]

    def _take_number(self) -> int | None:
        """Returns the number of the next request, or None at the end. The caller holds the lock."""
        plan, number, now = self._plan, self._next_number, perf_counter_ns()
        if self._first == math.inf:
            is_warm = now - self._began >= (plan["settle"] or 0) * 1e9
            if is_warm and number >= self._warm_up_count:
                self._first, self._window[0] = number, now
        elif self._end == math.inf:
            count = number - self._first
            is_long = now - self._window[0] >= plan["seconds"] * 1e9 and count >= plan["least"]
            if count % self._step == 0 and (is_long or count >= MAX_TIMED_REQUESTS):
                self._end, self._window[1] = number, now
                if len(self._timed) == count:
                    self._stop.set()
        # A server may serve one connection only, until that connection closes.
        elif now - self._window[1] > 2 * (self._window[1] - self._began):
            self._stop.set()
        if self._stop.is_set():
            return None
        self._next_number += 1
        return number

    def _send_requests(self) -> None:
        requests, client = self._requests, HttpClient(self._plan["timeout"])
        with self._lock:
            number = self._take_number()
        while number is not None:
            exchange = client.send(requests[number % len(requests)])
            with self._lock:
                self._record(number, exchange)
                number = self._take_number()
        client.close()

    def _wall_ns(self) -> int:
        return self._window[1] - self._window[0]


class _FixedRate(_Load):
    """An open loop: requests are due at fixed times, and latency counts from those times."""

    def __init__(self, requests: list[PreparedRequest], plan: LoadPlan, rate: float) -> None:
        super().__init__(requests, {**plan, "clients": 1})
        self._interval_ns = 1e9 / rate
        count = min(MAX_TIMED_REQUESTS, max(plan["least"], plan["seconds"] * rate))
        self._first = 0 if plan["settle"] is None else max(1, math.ceil(plan["settle"] * rate))
        self._end = self._first + len(requests) * math.ceil(count / len(requests))
        self._open = self._most_open = 0
        self._idle: list[HttpClient] = []

    def _send_requests(self) -> None:
        while not self._stop.is_set():
            with self._lock:
                number = self._next_number
                self._next_number += 1
            due = self._began + _LEAD_NS + round(number * self._interval_ns)
            # The limit ends the load on a server that cannot keep up.
            if number >= 2 * self._end or self._stop.wait(max(0, due - perf_counter_ns()) / 1e9):
                break
            with self._lock:
                self._open += 1
                self._most_open = max(self._most_open, self._open)
                # One thread is always free, so that the next request is sent when it is due.
                if self._open == len(self._threads) < MAX_OPEN_REQUESTS:
                    self._add_client()
                # The threads share connections, so that no more are open than the load needs.
                sender = self._idle.pop() if self._idle else HttpClient(self._plan["timeout"])
            sender.drop_closed_connections()
            exchange = sender.send(self._requests[number % len(self._requests)])
            with self._lock:
                self._open -= 1
                self._idle.append(sender)
                self._record(number, exchange._replace(sent=due))
        self._close_idle_clients()

    def _close_idle_clients(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _wall_ns(self) -> int:
        ends = [exchange.ended for exchange in self._timed.values()]
        return round(max(max(ends) - min(ends) + self._interval_ns, len(ends) * self._interval_ns))

    def _client_count(self) -> int:
        return max(1, self._most_open)


def send_block(requests: list[PreparedRequest], plan: LoadPlan) -> LoadResult:
    """Sends one block. Every block has new connections, since a pause may outlast a keep-alive."""
    rate = plan["rate"]
    return (_FixedRate(requests, plan, rate) if rate else _WaitingClients(requests, plan)).run()
