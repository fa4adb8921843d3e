"""Describes the onnxruntime-gpu wheels: the libraries that they link, and the GPUs they support."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from matrix.catalogue import load_catalogue, major, nearest_first, version
from matrix.errors import ConflictFixes, SettingsConflict


@dataclass(frozen=True)
class GpuWheelSeries:
    """A range of consecutive releases that were built for the same libraries and GPUs."""

    before: str | None
    cuda: str
    cudnn: str
    tensorrt: str
    kernels: list[str]
    suggest: list[str]
    first: str | None = None
    ptx: str | None = None
    # The oldest CUDA release that onnxruntime supports, if that is not the first of the major
    # version.
    least_cuda: str | None = None

    def has_kernels_for(self, architecture: str) -> bool:
        """Returns whether the wheels contain compiled kernels for a compute capability.

        A kernel also runs on later GPUs of the same generation, unless its version ends in `a`.
        """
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
        """Returns whether the wheels have kernels for a GPU, or PTX to compile for the GPU."""
        compiles = self.ptx and version(self.ptx) <= version(architecture)
        return bool(compiles) or self.has_kernels_for(architecture)

    def notes(self, cuda: str, architectures: tuple[str, ...]) -> Iterator[str]:
        if self.least_cuda and version(cuda) < version(self.least_cuda):
            yield (
                f"This onnxruntime-gpu is supported only from CUDA {self.least_cuda}. If the model "
                f"fails to run, use `cuda: {{version: {self.least_cuda}, from: wheels}}`, which "
                f"needs no newer driver, or use a release before {self.first}."
            )
        for architecture in architectures:
            if not self.has_kernels_for(architecture):
                yield (
                    "This onnxruntime-gpu has no kernels for compute capability "
                    f"{architecture}, so the "
                    "driver compiles them at the first load, which can take minutes."
                )


@functools.cache
def all_wheel_series() -> list[GpuWheelSeries]:
    rows = load_catalogue()["onnxruntime"]["gpu"]
    ends = [row["first"] for row in rows[1:]]
    return [GpuWheelSeries(**row, before=end) for row, end in zip(rows, [*ends, None], strict=True)]


def series_of_release(release: str) -> GpuWheelSeries:
    return [
        series for series in all_wheel_series() if version(series.first or "0") <= version(release)
    ][-1]


def default_series(release: str | None) -> GpuWheelSeries:
    """Returns the series of a release.

    Without a release, returns the newest series for CUDA 12, which suits the most drivers and GPUs.
    """
    return (
        series_of_release(release)
        if release
        else [series for series in all_wheel_series() if series.cuda == "12"][-1]
    )


@functools.cache
def releases_near(release: str | None) -> list[str]:
    return nearest_first(
        [name for series in all_wheel_series() for name in series.suggest], release
    )


def _check_pinned_release(
    release: str, cuda: str, architectures: tuple[str, ...], other_cuda: ConflictFixes
) -> GpuWheelSeries:
    series, name = series_of_release(release), f"onnxruntime-gpu {release}"
    fixes = {"onnxruntime": releases_near(release), **other_cuda}
    if series.cuda != major(cuda):
        raise SettingsConflict(f"{name} is built for CUDA {series.cuda}, not {cuda}", fixes)
    for architecture in architectures:
        if not series.runs_on(architecture):
            reason = f"{name} has no kernels for compute capability {architecture}"
            raise SettingsConflict(reason, {"onnxruntime": releases_near(release)})
    return series


def choose_series(
    release: str | None, cuda: str, architectures: tuple[str, ...], other_cuda: ConflictFixes
) -> list[GpuWheelSeries]:
    """Returns the series of a pinned release, or else the newest consecutive series that fit.

    Raises SettingsConflict if no series fits the CUDA version and the GPU architectures.
    """
    if release:
        return [_check_pinned_release(release, cuda, architectures, other_cuda)]
    chosen: list[GpuWheelSeries] = []
    for series in reversed(all_wheel_series()):
        if series.cuda == major(cuda) and all(map(series.runs_on, architectures)):
            chosen.insert(0, series)
        elif chosen:
            break
    if not chosen:
        kernels_text = f" has kernels for compute capability {', '.join(architectures)}"
        reason = (
            f"no onnxruntime-gpu for CUDA {cuda}{kernels_text if architectures else ' is known'}"
        )
        raise SettingsConflict(reason, other_cuda)
    return chosen


def version_range(series: list[GpuWheelSeries]) -> str:
    """Returns the releases of these series as a version range, such as `>=1.19,<1.27`."""
    bounds = {">=": series[0].first, "<": series[-1].before}
    return ",".join(f"{sign}{release}" for sign, release in bounds.items() if release)
