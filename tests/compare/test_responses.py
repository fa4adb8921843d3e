"""Responses are compared by structure, and only a real change counts as changed outputs."""

import hashlib
import io
import json
import wave

import cv2
import numpy as np
import pytest

from matrix.compare.responses.agreement import AnsweringSide, compare_responses
from matrix.results.samples import RecordedLaunch, StoredResponse, WorkerStart

START = WorkerStart(first_pass_ms=[1], cycle_ms=1)
VECTOR = np.random.default_rng(0).normal(size=384)


def side(answer, launches=3, kept=True, cut=0, **fields):
    """Returns a side whose answer is a constant, or a function of the launch and the repetition."""
    bodies = {}

    def response(launch, repetition):
        body = answer(launch, repetition) if callable(answer) else answer
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        bodies[name := hashlib.sha256(body).hexdigest()] = body
        return StoredResponse(
            **{"status": 200, **fields}, request=0, body=name, size=len(body) + cut
        )

    recorded = [
        RecordedLaunch(str(n), START, responses=[response(n, 0), response(n, 1)])
        for n in range(launches)
    ]
    return AnsweringSide(recorded, lambda stored: bodies[stored.body] if kept else None)


def compare(old, new, **options):
    return compare_responses(side(old, **options), side(new, **options), ["POST /a"], 1e-3)


def audio(samples):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return buffer.getvalue()


def image(pixels, level=1):
    return cv2.imencode(".png", pixels.astype("u1"), [cv2.IMWRITE_PNG_COMPRESSION, level])[
        1
    ].tobytes()


PIXELS = np.random.default_rng(1).integers(100, 200, (20, 30, 3))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'{"a": 1, "b": [2.0]}', b'{"b":[2],"a":1}'),
        ({"v": VECTOR.tolist()}, {"v": (VECTOR + 1e-5).tolist()}),
        ({"score": "0.98712345"}, {"score": "0.98712351"}),
        ({"score": 0.012}, {"score": 0.013}),
        (b"cat 0.91234567", b"cat 0.91234571\n"),
        (b'{"a": NaN}', b'{"a":NaN}'),
        (audio(VECTOR * 5000), audio(VECTOR * 5000 + 1)),
        (image(PIXELS), image(PIXELS + 1, level=9)),
    ],
)
def test_rounding_and_layout_are_no_change(old, new):
    agreement = compare(old, new)
    assert (agreement.outputs, agreement.ignored) == ("match", [])


@pytest.mark.parametrize(
    ("old", "new", "detail"),
    [
        ({"r": [{"text": "Alice"}]}, {"r": [{"text": "Alicf"}]}, "r[].text has another text"),
        ({"r": ["a", "b"]}, {"r": []}, "r is a list of 0 instead of a list of 2"),
        ({"a": 1}, {"a": 1, "b": 2}, "b is only in the candidate's response"),
        ({"a": 1}, {"a": None}, "a is null instead of a number"),
        ({"ok": True}, {"ok": False}, "ok is false instead of true"),
        ({"class": 100281}, {"class": 100282}, "class is another whole number"),
        ([[900.5, 700.5, 0.9]], [[900.5, 700.5, 0.7]], "[][2] is off by 0.2"),
        ({"v": VECTOR.tolist()}, {"v": (VECTOR * 1.05).tolist()}, "v[] is off by up to"),
        ({"v": 0.5}, {"v": float("nan")}, "v has NaN"),
        ({"s": [{"start_time": 1.5}]}, {"s": [{"start_time": 2.5}]}, "s[].start_time is off by 1"),
        ({"timestamps": [[0.5, 1.5]]}, {"timestamps": [[0.5, 2.5]]}, "timestamps[][1] is off by 1"),
        ({"time_of_day": "night"}, {"time_of_day": "noon"}, "time_of_day has another text"),
        (b"a cat sat", b"a dog sat", "the body differs in 1 of its 3 words"),
        (b"cat 0.9", b"cat 0.4", "the numbers in the text is off by 0.5"),
        (b'{"t":"a"}\n{"t":"b"}\n', b'{"t":"a"}\n{"t":"c"}\n', "lines[].t differs in 1 of its 2"),
        ({"a": 1}, b"<html>Oops</html>", "the body is plain text instead of an object"),
        ({"a": 1}, b"", "the body is plain text instead of an object"),
        (b"\0\1", b"\0\2", "the body has the same length and different bytes"),
        (audio(VECTOR * 5000), audio(VECTOR * 4000), "the audio samples are off by 20.0%"),
        (image(PIXELS), image(PIXELS[::-1]), "the pixels are off by"),
        (image(PIXELS), image(PIXELS[:10]), "an image of 30x10 instead of an image of 30x20"),
        (image(PIXELS), image(PIXELS)[:60], "the body is binary data of 60 bytes"),
        (b"[" * 5000, b"[" * 5001, "binary data of 5,001 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_real_change_is_described_without_quoting_text(old, new, detail):
    agreement = compare(old, new)
    assert agreement.outputs == "differ"
    assert agreement.detail.startswith("in the response to POST /a, ")
    assert detail in agreement.detail and "Alic" not in agreement.model_dump_json()


def test_the_suggested_tolerance_accepts_the_change():
    old, new = side({"v": VECTOR.tolist()}), side({"v": (VECTOR * 1.05).tolist()})
    accept = compare_responses(old, new, [], 1e-3).accept
    tolerance = float(accept.removeprefix("output_tolerance: ").rstrip("%")) / 100
    assert compare_responses(old, new, [], tolerance).outputs == "match"


def test_another_status_is_a_change():
    agreement = compare_responses(side(b"{}"), side(b"{}", status=202), ["POST /a"], 1e-3)
    assert agreement.detail == "in the response to POST /a, the status is 202 instead of 200"


def chat(name, text):
    def answer(launch, repetition):
        chunks = [
            {"id": f"{name}{launch}{repetition}", "boot": f"{name}{launch}", "t": t} for t in text
        ]
        events = "".join(f"data: {json.dumps(chunk)}\r\n\r\n" for chunk in chunks)
        return (": ping\n\n" * launch + events + "data: [DONE]\n\n").encode()

    return answer


def test_fields_that_vary_are_listed_and_hide_no_other_change():
    options = {"content_type": "text/event-stream; charset=utf-8"}
    same = compare(chat("old", "abc"), chat("new", "abc"), **options)
    assert (same.outputs, same.ignored) == ("match", ["events[].data.boot", "events[].data.id"])
    changed = compare(chat("old", "abc"), chat("new", "abd"), **options)
    assert "events[].data.t differs in 1 of its 3 strings" in changed.detail


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("at", 1_800_000_000, 1_800_000_003),
        ("at", 1_800_000_000_000, 1_800_000_003_000),
        ("at", "2026-01-01T10:00:00Z", "2026-01-01T10:00:04Z"),
        ("inferenceTime", 0.01, 0.03),
        ("took_ms", 12, 40),
        ("note", "done in 12 ms", "done in 40 ms"),
        ("version", "1.4", "1.5.1"),
        ("hostname", "laptop", "3f2a"),
        ("model", "/home/me/m.gguf", "/models/m.gguf"),
    ],
)
def test_a_field_that_is_constant_on_each_side_may_still_be_incidental(name, old, new):
    agreement = compare({name: old, "label": "cat"}, {name: new, "label": "cat"})
    assert (agreement.outputs, agreement.ignored) == ("match", [name])


def test_a_noisy_vector_still_shows_a_much_larger_change():
    def noisy(scale):
        random = np.random.default_rng(int(scale * 10))
        return lambda *_: {"v": (VECTOR * scale + random.normal(0, 0.005, 384)).tolist(), "n": 1}

    assert compare(noisy(1), noisy(1.5)).outputs == "differ"
    assert compare(noisy(1), noisy(1.001)).outputs == "match"


def test_compressed_audio_is_compared_by_length():
    assert compare(b"\0" * 1000, b"\0\1" * 501, content_type="audio/mpeg").outputs == "match"
    assert compare(b"\0" * 1000, b"\0" * 500, content_type="audio/mpeg").outputs == "differ"


@pytest.mark.parametrize(
    ("answer", "options", "reason"),
    [
        (lambda launch, n: audio(VECTOR[: 100 + launch + n]), {}, "vary between launches"),
        (audio(VECTOR), {"launches": 1}, "one launch cannot show"),
        (audio(VECTOR), {"kept": False}, "not kept"),
        (audio(VECTOR), {"cut": 1}, "too long"),
    ],
    ids=["random", "one launch", "not kept", "cut short"],
)
def test_responses_that_cannot_be_compared_are_unchecked(answer, options, reason):
    agreement = compare(answer, audio(VECTOR[:50]), **options)
    assert agreement.outputs == "unchecked" and reason in agreement.detail
