import pytest

from matrix.compare.summarize import summarize
from matrix.measure.schedule import Effort, Schedule
from matrix.progress import Progress
from matrix.results.begin import new_run
from matrix.spec.load import parse_spec


@pytest.fixture
def simulate(tmp_path):
    """Runs the real schedule, and writes a real run folder, on simulated workers."""

    def run(world, subjects, into=None, settings=None, **effort):
        named = {s.name: (settings or {}).get(s.name, {}) for s in subjects}
        spec = parse_spec(
            {"model": "builtin:stem", "environments": named}, tmp_path / "s.yaml", lambda: "host"
        )
        results = into or new_run(tmp_path / "run", spec, [])
        Schedule(results, Effort(clock=lambda: world.now, **effort), Progress()).measure(
            {"stem": subjects}
        )
        return results, summarize(results)

    return run
