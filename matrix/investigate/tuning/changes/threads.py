"""Proposes thread counts for the runtimes, and for the other pools that compete with them."""

import math
from collections.abc import Iterator
from dataclasses import replace

from matrix.engines import PYTHON_ENGINES
from matrix.engines.tuning import THREADS, OptionValue
from matrix.investigate.patches.changes import SetFlag
from matrix.investigate.tuning.candidate import Remedy, TuningCandidate, merge_remedies
from matrix.investigate.tuning.changes.runtime_options import (
    forced,
    option_candidate,
    tuning_of,
    values_in_use,
)
from matrix.investigate.tuning.observation import Observation

# The title and the variable of each pool that belongs to no engine.
_LIBRARY_POOLS = {
    "openmp": ("OpenMP", "OMP_NUM_THREADS"),
    "blas": ("BLAS", "OPENBLAS_NUM_THREADS"),
}
_MKL_VARIABLE = "MKL_NUM_THREADS"
# The servers that take a thread count on their command line even if the command does not give one.
_THREAD_FLAGS = (
    SetFlag("llama-server", "--threads", "", ("-t",)),
    SetFlag("whisper-server", "--threads", "", ("-t",)),
)
# Above this number of cores, a small model is often fastest with only a few of the cores.
_MANY_CORES = 8


def counted_threads(count: int) -> str:
    return f"{count} thread{'s' * (count != 1)}"


def _counts_to_try(observation: Observation) -> list[int]:
    cores = observation.cores
    counts = {1, cores, math.ceil(observation.cpus), cores // 2, cores // observation.concurrency}
    return sorted((counts | ({4} if cores > _MANY_CORES else set())) - {0})


def thread_remedies(observation: Observation, engine: str, count: int) -> tuple[Remedy, ...]:
    """Returns the ways to set an engine's thread count, with the smallest change first."""
    facts, in_use = observation.facts, values_in_use(observation, engine, THREADS)
    variables = tuning_of(engine).thread_variables(facts)
    # Code may copy a variable into the runtime's option. rembg does so with OMP_NUM_THREADS.
    known = {"OMP_NUM_THREADS": facts.get("env.OMP_NUM_THREADS", ""), **observation.settings.env}
    copied = [name for name in known if "THREAD" in name.upper() and in_use == {known[name]}]
    # Any other count was set by code, which takes precedence over the runtime's variables.
    unforced = {"0", *(facts.get(f"env.{name}") for name in variables)}
    if tuning_of(engine).pool:
        unforced |= {str(n) for n in (observation.machine_cores, observation.allowed_cores)}
    names = variables if variables and in_use <= unforced else copied
    remedy = forced(observation, engine, {THREADS: str(count)})
    if not names or observation.settings.threads:
        return (remedy,)
    return Remedy(dict.fromkeys(names, str(count))), remedy


def _runtime_counts(observation: Observation, engine: str) -> Iterator[TuningCandidate]:
    in_use = sorted(int(count or 0) for count in values_in_use(observation, engine, THREADS))
    current, title = in_use[-1] or observation.machine_cores, tuning_of(engine).title
    instead = " and ".join(str(count or "one for each core") for count in in_use)
    runs_at_once = min(observation.concurrency, observation.cores + 1)
    is_too_many = current * runs_at_once > observation.cpus
    for count in _counts_to_try(observation):
        if in_use != [count]:
            text = f"Use {counted_threads(count)} in {title} instead of {instead}."
            is_indicated = count < current if is_too_many else count > current
            option = OptionValue(
                "threads", THREADS, str(count), f"{text} {observation.limit_sentence}", is_indicated
            )
            remedies = thread_remedies(observation, engine, count)
            yield option_candidate(observation, engine, option, remedies)


def _other_pools(observation: Observation) -> dict[str, int]:
    """Returns the pools that no model runs on."""
    # A bare model imports NumPy only to hold its inputs.
    pools = observation.pools if observation.settings.application else {}
    in_use = {tuning_of(engine).pool for engine in observation.engines}
    tunings = filter(None, (engine.tuning for engine in PYTHON_ENGINES.values()))
    if any(tuning.runs_on_openmp and tuning.pool in pools for tuning in tunings):
        in_use.add("openmp")
    return {pool: size for pool, size in pools.items() if pool not in in_use}


def _pool_count(observation: Observation, pools: list[str], count: int) -> TuningCandidate:
    facts, value = observation.facts, str(count)
    engines = {e.tuning.pool: name for name, e in PYTHON_ENGINES.items() if e.tuning}
    titles, by_variable, by_code = [], [], []
    for pool in pools:
        if engine := engines.get(pool):
            title, names = tuning_of(engine).title, tuning_of(engine).thread_variables(facts)
        else:
            title, variable = _LIBRARY_POOLS[pool]
            uses_mkl = pool == "blas" and any(key.startswith("libraries.libmkl") for key in facts)
            names = (_MKL_VARIABLE if uses_mkl else variable,)
        titles.append(title)
        by_variable.append(Remedy(dict.fromkeys(names, value)))
        by_code.append(forced(observation, engine, {THREADS: value}) if engine else by_variable[-1])
    sizes = " and ".join(dict.fromkeys(str(observation.pools[pool]) for pool in pools))
    text = f"Use {counted_threads(count)} in {' and '.join(titles)} instead of {sizes}."
    are_fewer = count < max(observation.pools[pool] for pool in pools)
    if observation.engines and are_fewer:
        text += " These threads compete with those of the model."
    return TuningCandidate(
        f"{' and '.join(titles)} threads={count}",
        "threads",
        frozenset({"other pools"}),
        {f"threads.{pool}": value for pool in pools},
        f"{text} {observation.limit_sentence}",
        tuple(map(merge_remedies, [by_variable, *[by_code] * (by_code != by_variable)])),
        lambda after: all(after.pools.get(pool) == count for pool in pools),
        is_indicated=observation.is_throttled and are_fewer and not observation.engines,
    )


def _flag_counts(observation: Observation) -> Iterator[TuningCandidate]:
    """Yields the thread counts of a server that is not written in Python."""
    server, running = observation.settings.server, observation.facts.get("tree.threads")
    if not (server and server.run) or "python.version" in observation.facts:
        return
    flag = next(filter(observation.starts, _THREAD_FLAGS), None)
    unknown = SetFlag(server.run[0].rpartition("/")[2], "--threads", "")
    if not (flag := flag or (unknown if observation.flag_value(unknown) else None)):
        return
    current = observation.flag_value(flag)
    for count in map(str, _counts_to_try(observation)):
        if count != current:
            yield TuningCandidate(
                f"{flag.flag} {count}",
                "threads",
                frozenset({flag.flag}),
                {THREADS: count},
                f"Use {counted_threads(int(count))} in {flag.program} instead of "
                f"{current or 'its default'}. {observation.limit_sentence}",
                (Remedy(flags=[replace(flag, value=count)]),),
                lambda after: after.facts.get("tree.threads") != running,
                is_indicated=True,
            )


def propose(observation: Observation) -> Iterator[TuningCandidate]:
    yield from _flag_counts(observation)
    for engine in observation.engines:
        yield from _runtime_counts(observation, engine)
    others = _other_pools(observation)
    # Without a known model, these pools do the main work.
    counts = sorted({1, observation.cores}) if observation.engines else _counts_to_try(observation)
    for count in counts:
        if pools := [pool for pool, size in others.items() if size != count]:
            yield _pool_count(observation, pools, count)
