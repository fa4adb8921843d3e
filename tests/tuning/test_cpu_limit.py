"""The time that `why` spends on the fixes for a CPU limit, with simulated launches."""

from types import SimpleNamespace

import pytest

from matrix.investigate.tuning import cpu_limit


class Side:
    def __init__(self, name, cpus, server):
        self.name, self.flat_settings = name, {"cpus": cpus}
        self.settings = SimpleNamespace(cpus=float(cpus), server=server)

    def with_changes(self, name, changes):
        return Side(name, changes["cpus"], self.settings.server)


def measure(monkeypatch, start_seconds, server=True, budget=None):
    """Returns the fixes, the notes and the seconds taken. Every higher limit closes the gap."""
    clock, notes = SimpleNamespace(now=0), []
    fast, slow = Side("fast", 4, server), Side("slow", 0.5, server)
    series = SimpleNamespace(
        launches=[None] * 4,
        run=SimpleNamespace(
            manifest=SimpleNamespace(tolerance=0.03, starting_seconds=4 * start_seconds)
        ),
        measurement=SimpleNamespace(cpu_ms=60, fps=33),
    )

    def screen(environments, launches):
        clock.now += launches * (start_seconds + 2)
        raised = environments[1]
        fingerprint = SimpleNamespace(facts={"cgroup.cpus": raised.flat_settings["cpus"]})
        return SimpleNamespace(
            series={raised.name: SimpleNamespace(fingerprint=fingerprint)},
            estimate=lambda _: 0,
            outputs_differ=lambda _: False,
        )

    def best_threads(*_):
        clock.now += 7 * (start_seconds + 2)
        return cpu_limit.TuningResult()

    replacements = {
        "time": SimpleNamespace(monotonic=lambda: clock.now),
        "MeasuredTrials": lambda *_: SimpleNamespace(
            target=slow, can_afford=lambda _: True, screen=screen
        ),
        "first_launch": lambda *_: SimpleNamespace(series={"slow": series}),
        "_best_threads": best_threads,
        "SettingOrigins": lambda _: SimpleNamespace(fix=lambda *_: None),
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(cpu_limit, name, replacement)
    experimenter, progress = SimpleNamespace(budget=budget), SimpleNamespace(note=notes.append)
    fixes = cpu_limit.measure_limit_fixes(experimenter, (fast, series), (slow, series), 1, progress)
    return fixes, " ".join(notes), clock.now


@pytest.mark.parametrize(
    ("start_seconds", "has_threads", "cpus"), [(1, True, 1), (3, True, 2), (7, False, 1.5)]
)
def test_the_fixes_for_a_server_fit_into_45_seconds(monkeypatch, start_seconds, has_threads, cpus):
    fixes, notes, seconds = measure(monkeypatch, start_seconds)
    assert seconds <= 45 and fixes.limit.cpus == cpus
    assert bool(fixes.threads) == has_threads == ("matrix tune" not in notes)


def test_one_limit_is_tried_however_slowly_a_server_starts(monkeypatch):
    assert measure(monkeypatch, 60)[0].limit.cpus == 2


@pytest.mark.parametrize("manner", [{"server": False}, {"budget": 900}])
def test_other_work_and_a_set_budget_get_both_fixes(monkeypatch, manner):
    fixes, _, _ = measure(monkeypatch, 7, **manner)
    assert fixes.threads and fixes.limit.cpus == 1
