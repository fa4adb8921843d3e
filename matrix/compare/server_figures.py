"""Computes the descriptive figures of a server. Verdicts do not use these figures."""

from collections import Counter

import numpy as np

from matrix import metrics
from matrix.compare.summary import LoadFigures, RequestFigures, ServerFigures
from matrix.results.samples import RecordedLaunch, TimedBlock


def _median_and_p99(times_ms: list[float]) -> tuple[float, float | None]:
    has_p99 = len(times_ms) >= metrics.MIN_SAMPLES_FOR_P99
    return float(np.median(times_ms)), float(np.percentile(times_ms, 99)) if has_p99 else None


def _load_figures(blocks: list[TimedBlock]) -> LoadFigures:
    seen = [block.requests for block in blocks if block.requests]
    times_ms = metrics.times_ms(blocks).tolist()
    errors = sum(requests.errors for requests in seen)
    seconds = sum(block.lanes[0].wall_ns for block in blocks) / 1e9
    median_ms, p99_ms = _median_and_p99(times_ms)
    cpu_times = [block.cpu_ns for block in blocks if block.cpu_ns is not None]
    served = sum(map(metrics.inference_count, blocks))
    generator_ns = sum(requests.generator_cpu_ns for requests in seen)
    return LoadFigures(
        requests=len(times_ms) + errors,
        errors=errors,
        statuses=dict(sum((Counter(requests.statuses) for requests in seen), Counter[str]())),
        seconds=seconds,
        mean_ms=float(np.mean(times_ms)),
        median_ms=median_ms,
        p99_ms=p99_ms,
        requests_per_second=len(times_ms) / seconds,
        cpu_ms=sum(cpu_times) / served / 1e6 if len(cpu_times) == len(blocks) else None,
        generator_cpu_ms=generator_ns / (served + errors) / 1e6,
    )


def _request_figures(launches: list[RecordedLaunch], labels: list[str]) -> list[RequestFigures]:
    streamed = {
        response.request
        for launch in launches
        for response in launch.responses
        if response.streamed
    }
    times: dict[int, list[tuple[int, int]]] = {}
    for block in (block for launch in launches for block in launch.blocks):
        if seen := block.requests:
            timed = zip(seen.indexes, block.lanes[0].times_ns, seen.first_byte_ns, strict=False)
            for index, latency_ns, first_byte_ns in timed:
                times.setdefault(index, []).append((latency_ns, first_byte_ns))
    figures = []
    for index, pairs in sorted(times.items()):
        latencies_ms, first_bytes_ms = (np.array(pairs).T / 1e6).tolist()
        median_ms, p99_ms = _median_and_p99(latencies_ms)
        figures.append(
            RequestFigures(
                request="".join(labels[index : index + 1]) or f"request {index + 1}",
                answers=len(pairs),
                median_ms=median_ms,
                p99_ms=p99_ms,
                first_byte_ms=np.median(first_bytes_ms) if index in streamed else None,
            )
        )
    return figures


def server_figures(launches: list[RecordedLaunch], labels: list[str]) -> ServerFigures | None:
    """Returns the figures of a server, or None for any other work. `labels` names the requests."""
    blocks = [block for launch in launches for block in launch.blocks]
    if not blocks[0].requests:
        return None
    sustained = [block for launch in launches for block in launch.sustained]
    return ServerFigures(
        **_load_figures(blocks).model_dump(),
        clients=max(block.requests.clients for block in blocks if block.requests),
        by_request=_request_figures(launches, labels),
        sustained=_load_figures(sustained) if sustained else None,
    )
