import itertools

import pytest

from matrix.measure.options import MeasureOptions
from matrix.measure.schedule import Scheduler
from matrix.progress import Progress
from matrix.results.run_setup import create_run
from matrix.spec.load import parse_spec
from matrix.summarize.run_summary import summarize
from tests.simulation import open_simulated_work


@pytest.fixture
def simulate(tmp_path):
    """Runs the real schedule, and writes a real run folder, on simulated workers."""

    numbers = itertools.count()

    def run(world, subjects, into=None, settings=None, not_slower=False, notes=None, **effort):
        named = {s.name: (settings or {}).get(s.name, {}) for s in subjects}
        spec = parse_spec(
            {"model": "builtin:stem", "environments": named}, tmp_path / "s.yaml", lambda: "host"
        )
        results = into or create_run(tmp_path / f"run{next(numbers) or ''}", spec, [])
        results.manifest.not_slower = not_slower
        results.manifest.confirms_gain = effort.get("confirms_gain", False)
        progress = Progress()
        progress.note = lambda text: notes is None or notes.append((world.now, text))
        Scheduler(
            results,
            MeasureOptions(clock=lambda: world.now, **effort),
            progress,
            open_simulated_work,
        ).measure({"stem": subjects})
        return results, summarize(results)

    return run
