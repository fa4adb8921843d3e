"""The commands that plan, build and measure, in the order that --help lists them."""

from collections.abc import Callable

from matrix.cli import build, doctor, init, investigate, plan, run

COMMANDS: tuple[Callable[..., object], ...] = (
    init.init,
    plan.plan,
    build.build,
    run.run,
    run.merge,
    investigate.explain,
    investigate.bisect,
    investigate.extract,
    doctor.doctor,
    build.clean,
)
