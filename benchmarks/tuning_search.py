"""Compares the search of `matrix tune` with Optuna's TPE sampler, on seeded, simulated timings.

A hit reaches 95% of the best combination's true speed. A patch must not hold useless changes, so
Optuna's result is also shown after the step that removes them, which costs more launches.
The benchmark also counts how often a deployment with nothing to gain gets a recommendation.

    python -m benchmarks.tuning_search
"""

import statistics
from collections import defaultdict
from typing import Any

import optuna

from benchmarks.harness import options, rate
from matrix.investigate.tuning.search import HalvingSearch
from tests.tuning_simulation import (
    TOLERANCE,
    USELESS,
    SimulatedTrials,
    candidate,
    random_deployment,
)


def by_halving(deployment: Any) -> list[str]:
    return [change.label for change in HalvingSearch(deployment, TOLERANCE).run().chosen]


def by_optuna(deployment: Any, launches: int) -> list[str]:
    """Returns the combination with the best mean time."""
    times: dict[tuple[str, ...], list[float]] = defaultdict(list)

    def launch(trial: optuna.Trial) -> float:
        choices = deployment.values_by_option().items()
        labels = tuple(filter(None, (str(trial.suggest_categorical(*pair)) for pair in choices)))
        times[labels].append(deployment.launch(labels))
        return times[labels][-1]

    # With the default of 10 random trials, a short search would be almost all random.
    sampler = optuna.samplers.TPESampler(seed=deployment.seed, n_startup_trials=launches // 3)
    optuna.create_study(sampler=sampler).optimize(launch, n_trials=launches)
    return list(min(times, key=lambda labels: statistics.fmean(times[labels])))


def pruned(deployment: Any, labels: list[str]) -> list[str]:
    """Returns the changes that are left after the last step of matrix's own search."""
    search = HalvingSearch(deployment, TOLERANCE)
    search.outcome.chosen = tuple(map(candidate, labels))
    search.remove_useless_changes()
    return [change.label for change in search.outcome.chosen]


def is_recommended_by_chance(seed: int, noise: float) -> bool:
    """Searches among six changes that do nothing, and confirms the winner if there is one."""
    deployment = SimulatedTrials(USELESS, seed, noise)
    chosen = HalvingSearch(deployment, TOLERANCE).run().chosen
    return bool(chosen) and deployment.confirm(chosen)[0] == "gain"


def main() -> None:
    chosen = options(__doc__, trials=100, tuned=3000)
    for noise in (0.06, 0.15):
        recommended = [is_recommended_by_chance(seed, noise) for seed in range(chosen.tuned)]
        print(f"A tuned deployment with {noise:.0%} noise gets a change in {rate(recommended)}")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for launches, noise in ((12, 0.03), (20, 0.03), (40, 0.03), (20, 0.08), (40, 0.08)):
        hits: dict[str, list[bool]] = defaultdict(list)
        useless: dict[str, list[bool]] = defaultdict(list)
        used: dict[str, list[int]] = defaultdict(list)
        for seed in range(chosen.trials):
            ours, theirs = (random_deployment(seed, noise, launches) for _ in range(2))
            found = {"halving": by_halving(ours), "Optuna": by_optuna(theirs, launches)}
            used["halving"].append(launches - ours.launches)
            used["Optuna"].append(launches)
            found["Optuna, pruned"] = pruned(theirs, found["Optuna"])
            used["Optuna, pruned"].append(launches - theirs.launches)
            for name, labels in found.items():
                speed = ours.speed(labels)
                hits[name].append(speed >= 0.95 * ours.best_speed())
                useless[name].append(any(ours.speed(set(labels) - {x}) >= speed for x in labels))
        print(f"A budget of {launches} launches, with {noise:.0%} noise in each")
        for name in hits:
            print(
                f"  {name:15} {statistics.fmean(used[name]):4.1f} launches, "
                f"hits {rate(hits[name])}, "
                f"with a useless change {rate(useless[name])}"
            )


if __name__ == "__main__":
    main()
