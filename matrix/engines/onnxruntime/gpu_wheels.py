"""What each release of the onnxruntime-gpu wheel links, and which GPUs it has kernels for."""

import functools
from dataclasses import dataclass

from matrix.catalogue import catalogue, major, nearest_first, version
from matrix.errors import Conflict, Remedies


@dataclass(frozen=True)
class Wheels:
    """Consecutive releases that were built alike."""

    before: str | None
    cuda: str
    cudnn: str
    tensorrt: str
    kernels: list[str]
    suggest: list[str]
    first: str | None = None
    ptx: str | None = None

    def has_kernels_for(self, architecture: str) -> bool:
        """A kernel also runs on later GPUs of its generation, unless it is marked with an `a`."""
        return any(
            kernel == f"{architecture}a"
            or (
                major(kernel) == major(architecture)
                and kernel[-1] != "a"
                and kernel <= architecture
            )
            for kernel in self.kernels
        )

    def runs_on(self, architecture: str) -> bool:
        compiles = self.ptx and version(self.ptx) <= version(architecture)
        return bool(compiles) or self.has_kernels_for(architecture)


@functools.cache
def all_wheels() -> list[Wheels]:
    rows = catalogue()["onnxruntime"]["gpu"]
    ends = [row["first"] for row in rows[1:]]
    return [Wheels(**row, before=end) for row, end in zip(rows, [*ends, None], strict=True)]


def wheels_of(release: str) -> Wheels:
    return [row for row in all_wheels() if version(row.first or "0") <= version(release)][-1]


@functools.cache
def releases_near(release: str | None) -> list[str]:
    return nearest_first([name for row in all_wheels() for name in row.suggest], release)


def _checked(release: str, cuda: str, architectures: tuple[str, ...], other: Remedies) -> Wheels:
    row, name = wheels_of(release), f"onnxruntime-gpu {release}"
    remedies = {"onnxruntime": releases_near(release), **other}
    if row.cuda != major(cuda):
        raise Conflict(f"{name} is built for CUDA {row.cuda}, not {cuda}", remedies)
    for architecture in architectures:
        if not row.runs_on(architecture):
            reason = f"{name} has no kernels for compute capability {architecture}"
            raise Conflict(reason, {"onnxruntime": releases_near(release)})
    return row


def choose_wheels(
    release: str | None, cuda: str, architectures: tuple[str, ...], other_cuda: Remedies
) -> list[Wheels]:
    """The pinned release's row, or else the newest unbroken run of rows that fit."""
    if release:
        return [_checked(release, cuda, architectures, other_cuda)]
    chosen: list[Wheels] = []
    for row in reversed(all_wheels()):
        if row.cuda == major(cuda) and all(map(row.runs_on, architectures)):
            chosen.insert(0, row)
        elif chosen:
            break
    if not chosen:
        card = f" has kernels for compute capability {', '.join(architectures)}"
        reason = f"no onnxruntime-gpu for CUDA {cuda}{card if architectures else ' is known'}"
        raise Conflict(reason, other_cuda)
    return chosen


def span(rows: list[Wheels]) -> str:
    """The rows' releases, as in a requirement."""
    bounds = {">=": rows[0].first, "<": rows[-1].before}
    return ",".join(f"{sign}{release}" for sign, release in bounds.items() if release)
