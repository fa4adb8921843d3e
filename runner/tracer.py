"""Lets the supervisor's stack sampler read the processes of a sampled launch.

With Yama's `ptrace_scope=1`, a process may read only its descendants and the processes that have
named it. The sampler is a child of the supervisor, so each process names the supervisor.
"""

from __future__ import annotations

import os

# matrix sets this variable to "supervisor" in a sampled launch. The worker replaces that word with
# the supervisor's process id, for the processes that the work starts.
_VARIABLE = "MATRIX_TRACER"
_PR_SET_PTRACER = 0x59616D61


def is_sampled_launch() -> bool:
    return bool(os.environ.get(_VARIABLE))


def allow_stack_sampler() -> None:
    """Names the supervisor as the tracer of this process and its forks, in a sampled launch."""
    if not is_sampled_launch():
        return
    try:
        import ctypes
    except ImportError:
        # A Python without ctypes can still be sampled on a system without Yama.
        return
    tracer = os.environ[_VARIABLE]
    pid = int(tracer) if tracer.isdigit() else os.getppid()
    os.environ[_VARIABLE] = str(pid)
    prctl = ctypes.CDLL(None).prctl

    def name_tracer() -> None:
        # The call fails without Yama, and in a PID namespace. Neither case needs the call, because
        # the supervisor is privileged over a namespace that its child has created.
        prctl(_PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)

    name_tracer()
    os.register_at_fork(after_in_child=name_tracer)
