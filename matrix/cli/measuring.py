"""The commands that plan, build and measure, in the order that --help lists them."""

from collections.abc import Callable

from matrix.cli import build, doctor, init, investigate, plan, run

COMMANDS: tuple[Callable[..., object], ...] = (
    *(init.init, investigate, plan.plan, build.build, run.run),
    investigate.explain,
    investigate.bisect,
    investigate.extract,
    doctor.doctor,
    build.clean,
)
