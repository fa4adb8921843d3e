"""The parts of a server's latency add up, and each kind of waiting gets its own part."""

import pytest

from matrix.compare.request_parts import (
    is_mostly_inference,
    request_part_gaps,
    resembles_timed_launches,
)
from matrix.report.gap_breakdown import label
from matrix.results.request_parts import ObservedBlock, RequestPartsRecord


def block(latency, calls, loads=None, clients=1, covered=None, hooks=0):
    def uses(times):
        return {model: {"ms": ms, "count": 1} for model, ms in times.items()}

    loads = loads or {}
    return ObservedBlock(
        latency_ms=latency,
        clients=clients,
        calls=uses(calls),
        loads=uses(loads),
        covered_ms=covered or sum(calls.values()) + sum(loads.values()),
        hooks_ms=hooks,
    )


def record(loaded, alone=None):
    sites = dict.fromkeys(loaded.loads, ("app.py", 22, "handler"))
    return RequestPartsRecord(loaded=[loaded] * 2, alone=[alone or loaded] * 2, load_sites=sites)


PLAIN = record(block(10, {"det": 8}))


@pytest.mark.parametrize(
    ("candidate", "latency", "expected"),
    [
        (
            record(block(30, {"det": 8}, {"det": 20})),
            30,
            {"loading det": 20, "det": 8, "outside inference": 2},
        ),
        (
            record(block(40, {"det": 9}, clients=4), block(10, {"det": 8})),
            40,
            {"waiting in a queue": 29, "det": 9, "outside inference": 2},
        ),
        # Two models run at once, so their times overlap.
        (
            record(block(20, {"det": 16, "rec": 16}, covered=16)),
            20,
            {"det": 8, "rec": 8, "outside inference": 4},
        ),
        # The model runs after the response, and takes longer than the request.
        (record(block(20, {"det": 50})), 20, {"det": 20, "outside inference": 0}),
        # The hooks' own time is left out, and the parts are scaled to the timed latency.
        (record(block(25, {"det": 15}, hooks=5)), 24, {"det": 18, "outside inference": 6}),
        # The machine was slower while the single client ran, which must not give a negative wait.
        (
            record(block(20, {"det": 16}, clients=2), block(24, {"det": 16})),
            20,
            {"det": 16, "outside inference": 4},
        ),
    ],
)
def test_the_parts_add_up_to_the_latency(candidate, latency, expected):
    parts = request_part_gaps(PLAIN, candidate, (10, latency))
    assert {label(part): part.candidate_ms for part in parts} == pytest.approx(expected)
    assert sum(part.baseline_ms for part in parts) == pytest.approx(10)
    assert sum(part.share for part in parts) == pytest.approx(1)
    assert [part.loaded_at.line for part in parts if part.loaded_at] == [22] * (
        "loading det" in expected
    )


def test_a_server_without_models_or_queue_has_no_parts():
    assert request_part_gaps(record(block(10, {})), record(block(20, {})), (10, 20)) == []


def test_a_launch_with_another_latency_is_not_used():
    assert [resembles_timed_launches(PLAIN, ms) for ms in (4, 8, 21)] == [False, True, False]


@pytest.mark.parametrize(("inference_ms", "expected"), [(27, True), (18, False)])
def test_a_gap_inside_inference_needs_no_python_stacks(inference_ms, expected):
    gaps = request_part_gaps(PLAIN, record(block(30, {"det": inference_ms})), (10, 30))
    assert is_mostly_inference(gaps) == expected
