"""Machine code as an assembler encodes it, and what a thread that stands in it is doing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from matrix.probes.native_samples.instructions import classify_instructions

RET, ARM_RET = "c3", "c0035fd6"


@pytest.mark.parametrize(
    ("machine", "code", "expected"),
    [
        ("x86_64", "f30f58c1" + RET, "scalar"),  # addss xmm0, xmm1
        ("x86_64", "0f28c1 f30f59c2" + RET, "scalar"),  # movaps xmm0, xmm1; mulss xmm0, xmm2
        ("x86_64", "4801d8" + RET, "scalar"),  # add rax, rbx
        ("x86_64", "0f58c1" + RET, "128-bit"),  # addps xmm0, xmm1
        ("x86_64", "660ffec1" + RET, "128-bit"),  # paddd xmm0, xmm1
        ("x86_64", "c4e275b8c2" + RET, "256-bit"),  # vfmadd231ps ymm0, ymm1, ymm2
        ("x86_64", "62f27548b8c2" + RET, "512-bit"),  # vfmadd231ps zmm0, zmm1, zmm2
        ("x86_64", "62f2764852c2" + RET, "512-bit"),  # vdpbf16ps zmm0, zmm1, zmm2
        ("x86_64", "f390" + RET, "spinning"),  # pause
        ("aarch64", "2028221e" + ARM_RET, "scalar"),  # fadd s0, s1, s2
        ("aarch64", "20cc224e" + ARM_RET, "NEON"),  # fmla v0.4s, v1.4s, v2.4s
        ("aarch64", "2000a265" + ARM_RET, "SVE"),  # fmla z0.s, p0/m, z1.s, z2.s
        ("aarch64", "3f2003d5" + ARM_RET, "spinning"),  # yield
        ("riscv64", "13000000", "unknown"),
        ("x86_64", "", "unknown"),
    ],
)
def test_the_width_of_code(machine, code, expected):
    assert classify_instructions(machine, bytes.fromhex(code), 0) == expected


def test_a_loops_counter_counts_as_the_loop():
    # vaddps ymm0, ymm0, ymm1; dec rcx; jne back; addss xmm0, xmm1
    loop = bytes.fromhex("c5fc58c1 48ffc9 75f7 f30f58c1" + RET)
    assert [classify_instructions("x86_64", loop, position) for position in (4, 9)] == [
        "256-bit",
        "scalar",
    ]


@pytest.mark.parametrize(
    ("machine", "call", "expected"),
    [("x86_64", 0, "system calls"), ("x86_64", 24, "spinning"), ("aarch64", 124, "spinning")],
)
def test_yielding_is_spinning_and_other_calls_are_not(machine, call, expected):
    assert classify_instructions(machine, b"", 0, call) == expected


@given(st.sampled_from(["x86_64", "aarch64"]), st.binary(max_size=224), st.integers(0, 128))
def test_any_bytes_get_an_answer(machine, code, position):
    widths = {"128-bit", "256-bit", "512-bit", "AMX", "NEON", "SVE"}
    assert classify_instructions(machine, code, position) in {
        *widths,
        "scalar",
        "spinning",
        "unknown",
    }
