"""Implements `matrix tune`, which finds the changes that make one environment fastest."""

import math
from collections.abc import Callable
from pathlib import Path

from matrix.errors import MatrixError, suggest_or_list_choices
from matrix.investigate.experimenter import Experimenter, OutOfBudget
from matrix.investigate.findings.tuning import Tuning
from matrix.investigate.tuning.changes import CHANGE_KINDS
from matrix.investigate.tuning.changes.device import unused_gpu_sentences
from matrix.investigate.tuning.confirmation import Confirmation
from matrix.investigate.tuning.search import HalvingSearch
from matrix.investigate.tuning.trials import ESSENTIAL_LAUNCHES, MeasuredTrials, first_launch
from matrix.investigate.why import WrittenSettings, target_spec
from matrix.measure.server_commands import with_server_commands
from matrix.progress import Progress
from matrix.results.run_setup import choose_run_folder, require_writable_results_folder
from matrix.spec.load import Spec

RUN_NAME = "tune"
# The values of --for. Each is the name of a metric.
OBJECTIVES = ("latency", "throughput", "cpu")
_ADVISED_BUDGET_FACTOR = 3


def tune_spec(
    target: str,
    shared: WrittenSettings,
    objective: str | None,
    default_launcher: Callable[..., str],
) -> Spec:
    """Builds a spec with one environment, whose metric is the objective."""
    spec = target_spec(target, shared, Path(f"{RUN_NAME}.yaml"), default_launcher)
    settings = spec.environments[0].settings
    server = settings.server
    if objective and objective.lower() not in OBJECTIVES:
        hint = suggest_or_list_choices(objective, OBJECTIVES)
        raise MatrixError(f"--for: there is no objective '{objective}'. {hint}")
    is_concurrent = settings.is_concurrent or (server and (server.concurrency or 1) > 1)
    default = spec.run.metric if "metric" in shared or not is_concurrent else "throughput"
    metric = (objective or default).lower()
    if metric == "throughput" and (settings.pace or (server and server.rate)):
        raise MatrixError(
            "--for throughput: a fixed rate sets the throughput. Remove the rate, or tune for "
            "latency or cpu."
        )
    return spec.with_run_settings(metric=metric)


def _tune(experimenter: Experimenter, spec: Spec, progress: Progress) -> Tuning:
    [target] = spec.environments
    progress.note(f"Launching {target.name} as it is")
    first = first_launch(experimenter, target)
    trials = MeasuredTrials(experimenter, target, first.series[target.name], CHANGE_KINDS, progress)
    settings = target.settings
    result = Tuning(
        **experimenter.common_fields(),
        baseline=target.name,
        unit="request" if settings.server else "frame" if settings.program else "inference",
        unused_gpu=unused_gpu_sentences(trials.observation(())),
    )
    search = HalvingSearch(trials, spec.run.tolerance)
    confirmation = Confirmation(trials, result, progress)
    try:
        confirmation.conclude(search.run())
    except OutOfBudget:
        result.outcome = "out_of_budget"
    except KeyboardInterrupt:
        for change in search.outcome.chosen:
            progress.note(f"Promising, but not confirmed: {change.text}")
        raise
    if result.outcome in ("noisy", "out_of_budget"):
        needed = max(
            _ADVISED_BUDGET_FACTOR * trials.budget, 2 * ESSENTIAL_LAUNCHES * trials.launch_seconds
        )
        result.advised_budget = 10 * math.ceil(needed / 10)
    experimenter.make_main(confirmation.experiment or first)
    return result


def tune_environment(spec: Spec, out: Path | None, progress: Progress) -> Tuning:
    """Searches for faster settings of the spec's only environment, and confirms them."""
    require_writable_results_folder(out)
    spec = with_server_commands(spec, progress)
    folder, workload = out or choose_run_folder(RUN_NAME, resume=False), next(iter(spec.workloads))
    with Experimenter(spec, workload, RUN_NAME, folder, progress) as experimenter:
        return experimenter.store_result(_tune(experimenter, spec, progress))
