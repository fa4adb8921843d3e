"""The sampling pass of one environment. The code that it reads is decoded here, and not kept."""

from collections import Counter

from matrix.measure.subject import Worker
from matrix.protocol import BlockSize
from matrix.results.samples import Sampling, Spot
from matrix.spec.settings import Settings

SECONDS = 0.1
# A program has no blocks, and simply runs on for this long.
OF_A_PROGRAM: BlockSize = {
    "seconds": 2 * SECONDS,
    "least": 1,
    "settle": None,
    "pace": None,
    "returning": False,
    "counts": None,
}


def _why_not(settings: Settings, on_cuda: bool) -> str | None:
    if settings.command or settings.in_browser:
        return "the work runs in other processes"
    if on_cuda or not settings.runtime.runs_on_cpu(settings):
        return "the work runs on another device"
    return None


def sample(worker: Worker, settings: Settings, size: BlockSize, on_cuda: bool) -> Sampling:
    if reason := _why_not(settings, on_cuda):
        return Sampling(not_sampled=reason)
    stops = worker.sample(size)
    if not stops["counts"]:
        return Sampling(not_sampled=stops["fault"])
    # Imported late, since a run without a gap has no need of it.
    from matrix.measure.instructions import doing

    located = worker.locate([address for address, _, _ in stops["counts"]])
    counts: Counter[tuple[str, str, str]] = Counter()
    for place, (_, call, count) in zip(located["places"], stops["counts"], strict=True):
        kind = doing(located["architecture"], bytes.fromhex(place["code"]), place["before"], call)
        counts[place["file"], place["symbol"], kind] += count
    return Sampling(
        spots=[
            Spot(file=file, symbol=symbol, doing=kind, samples=count)
            for (file, symbol, kind), count in counts.most_common()
        ]
    )
