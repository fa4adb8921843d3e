"""Classifies the machine code around a sampled address: vector width, scalar or spinning."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import capstone

from matrix.results.samples import SCALAR, SPINNING, SYSTEM_CALL, UNKNOWN

# One instruction says little, because vector loops also count and branch in scalar registers.
_INSTRUCTIONS_READ = 12
_X86_MOVES = re.compile(r"v?(mov[au]p[sd]|movdq[au]\d*|xorp[sd]|pxor[dq]?|(and|andn|or)p[sd])")
_X86_SCALAR = re.compile(r"(?!v?p|v?broadcast).*s[sd]|v?cvt.*s[sdi]2s[sdi]|v?mov[dq]")
_X86_REGISTERS = {"tmm": "AMX", "zmm": "512-bit", "ymm": "256-bit", "xmm": "128-bit"}
_EVEX = 0x62


def _x86_width(name: str, operands: str) -> str | None:
    width = next((width for kind, width in _X86_REGISTERS.items() if kind in operands), None)
    if width != "128-bit":
        return width
    if _X86_SCALAR.fullmatch(name):
        return SCALAR
    # Scalar code copies, clears and masks whole registers too.
    is_shared = _X86_MOVES.fullmatch(name) and not ("mov" in name and "[" in operands)
    return None if is_shared else width


def _x86_undecoded(code: bytes) -> str | None:
    """Reads the width from the prefix of a new AVX-512 instruction that capstone cannot decode."""
    if len(code) < 4 or code[0] != _EVEX:
        return None
    return ("128-bit", "256-bit", "512-bit", "512-bit")[code[3] >> 5 & 3]


def _arm_width(name: str, operands: str) -> str | None:
    if re.search(r"\bz\d", operands):
        return "SVE"
    if re.search(r"\bq\d|\bv\d+\.\d", operands):
        return None if name in ("mov", "movi") else "NEON"
    return SCALAR if re.search(r"\b[hsd]\d", operands) else None


@dataclass(frozen=True)
class _Architecture:
    mode: tuple[int, int]
    width: Callable[[str, str], str | None]
    undecoded: Callable[[bytes], str | None]
    # The instructions with which a spin loop waits, and the system call number of sched_yield.
    pauses: tuple[bytes, ...]
    yield_call: int
    branches: str
    # Matches the instructions that never continue with the next instruction in memory.
    unconditional_jumps: str


_ARCHITECTURES = {
    "x86_64": _Architecture(
        (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
        _x86_width,
        _x86_undecoded,
        pauses=(b"\xf3\x90",),
        yield_call=24,
        branches=r"j\w+",
        unconditional_jumps=r"(\w+ )?(jmp|ret)",
    ),
    "aarch64": _Architecture(
        (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
        _arm_width,
        lambda _: None,
        # yield, isb and wfe.
        pauses=tuple(map(bytes.fromhex, ("3f2003d5", "df3f03d5", "5f2003d5"))),
        yield_call=124,
        branches=r"b|b\.\w+|[ct]bn?z",
        unconditional_jumps=r"b|br|ret",
    ),
}


@functools.cache
def _decoder(architecture: _Architecture) -> capstone.Cs:
    return capstone.Cs(*architecture.mode)


def _upcoming_kinds(
    architecture: _Architecture, code: bytes, position: int
) -> Iterator[str | None]:
    """Yields the kind of each upcoming instruction, assuming that every loop repeats."""
    for _ in range(_INSTRUCTIONS_READ):
        decoded = next(_decoder(architecture).disasm_lite(code[position:], position, 1), None)
        if not decoded:
            yield architecture.undecoded(code[position:])
            return
        _, size, name, operands = decoded
        is_pause = code[position : position + size] in architecture.pauses
        yield SPINNING if is_pause else architecture.width(name, operands)
        target = re.search(r"(?:^|#)(0x[\da-f]+|\d+)$", operands)
        unconditional_jumps = re.fullmatch(architecture.unconditional_jumps, name)
        destination = (
            int(target[1], 0) if target and re.fullmatch(architecture.branches, name) else None
        )
        if destination is not None and (
            destination <= position or (unconditional_jumps and destination < len(code))
        ):
            position = destination
        elif unconditional_jumps:
            return
        else:
            position += size


def classify_instructions(machine: str, code: bytes, position: int, call: int = -1) -> str:
    """Returns what a thread at `position` in `code` is doing, such as `256-bit` or `spinning`.

    `call` is the number of the system call that the thread is in, or -1 for none.
    """
    architecture = _ARCHITECTURES.get(machine)
    if call >= 0:
        return SPINNING if architecture and call == architecture.yield_call else SYSTEM_CALL
    if not architecture or position >= len(code):
        return UNKNOWN
    kinds = Counter(filter(None, _upcoming_kinds(architecture, code, position)))
    # A sample usually lands just after the slow instruction.
    if SPINNING in kinds or code[:position].endswith(architecture.pauses):
        return SPINNING
    return max(kinds, key=kinds.__getitem__, default=SCALAR)
