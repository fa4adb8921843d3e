"""The heap of a real worker, by its page faults."""

import contextlib
import platform

import pytest

from matrix.work import open_work
from tests.launch.workers import load

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
# Three buffers of 512 pages, which a fresh glibc gives back each time.
CHURN = """
def each_inference():
    return [bytearray(2**21) for _ in range(3)]
"""
BLOCK = {"seconds": 0, "least": 5, "settle": 0, "pace": None, "returning": False, "counts": None}


def faults(target):
    """For an inference, with the buffers kept and returned."""
    with contextlib.closing(open_work(target, 60)) as resident:
        start = load(resident)
        blocks = [resident.time_block({**BLOCK, "returning": state})[0] for state in (False, True)]
    return start["heap_settled"], *(block["page_faults"] / BLOCK["least"] for block in blocks)


@pytest.mark.parametrize("before", ["", "bytearray(4_000_000)", "kept = bytearray(100_000)"])
def test_what_was_allocated_before_changes_neither_state(target, before):
    settled, kept, returned = faults(target(before + CHURN))
    assert settled and kept < 100 and returned > 1400


@pytest.mark.parametrize(
    ("setup", "leaves", "has_faults"),
    [
        ("", {"env.MALLOC_MMAP_THRESHOLD_": "16384"}, True),
        ("", {"env.GLIBC_TUNABLES": "glibc.malloc.trim_threshold=4096"}, True),
        ("import ctypes; ctypes.CDLL(None).mallopt(-3, 16384)", {}, True),
        ("", {"env.MALLOC_MMAP_MAX_": "0", "env.MALLOC_TRIM_THRESHOLD_": "1000000000"}, False),
    ],
)
def test_allocator_settings_are_measured_as_they_are(target, setup, leaves, has_faults):
    settled, *states = faults(target(setup + CHURN, **leaves))
    assert not settled and all(count > 900 if has_faults else count < 100 for count in states)


def test_the_layout_places_the_inputs(target, tmp_path):
    (tmp_path / "seen.py").write_text(
        "import numpy, sys\ndef before(x):\n    print('at', x.ctypes.data % 4096, file=sys.stderr)\n"
        "    return numpy.zeros((1, 3, 227, 227), 'f')"
    )
    with contextlib.closing(
        open_work(target(**{"stages.preprocess": "seen.py:before"}), 60)
    ) as one:
        for layout in (1, 7):
            load(one, layout)
        one.status()
        assert {"at 16", "at 112"} == set(one.log.splitlines())
