"""Converts the ways in which a deployment can request GPUs into the `gpus` setting.

The environment never gets more GPUs than the deployment requests.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from matrix.errors import MatrixError
from matrix.spec.container_settings import GPUS_FROM_IMAGE, VISIBLE_DEVICES, visible_devices
from matrix.spec.deployments.base import Deployment

_CDI_NAME = re.compile(r"[A-Za-z][\w.-]*/[A-Za-z][\w.-]*=\w[\w.:-]*")


@dataclass(frozen=True)
class GpuDeviceRequest:
    """A request for GPUs, with the fields of a device request in Docker's API."""

    # -1 means all GPUs. None lets NVIDIA_VISIBLE_DEVICES choose, as 0 did before Docker 27.3.
    count: int | None = 0
    ids: Sequence[str] = ()
    driver: str = ""
    capabilities: Sequence[str] = ()
    has_options: bool = False


def is_cdi_name(device: str) -> bool:
    return bool(_CDI_NAME.fullmatch(device))


def _gpus_from_variable(deployment: Deployment, default: str) -> list[str]:
    """Returns the GPUs in the deployment's NVIDIA_VISIBLE_DEVICES, or `default` if it sets none."""
    if VISIBLE_DEVICES in deployment.flat_settings.get("unset", ()):
        return []
    if (value := deployment.flat_settings.get(f"env.{VISIBLE_DEVICES}")) is None:
        return [default]
    deployment.original_keys["gpus"] = VISIBLE_DEVICES
    return visible_devices(value)


def _gpus_value(names: list[str], count: int | None) -> str | list[str]:
    if names in (["all"], [GPUS_FROM_IMAGE]):
        return names[0]
    return str(count) if count and len(names) == count else names or "none"


def add_gpus(
    deployment: Deployment, requests: Sequence[GpuDeviceRequest], runtime_default: str | None
) -> None:
    """Sets `gpus` and the related settings.

    Call this after the deployment's variables are read. `runtime_default` is what NVIDIA's runtime
    gives if NVIDIA_VISIBLE_DEVICES is not set.
    """
    cdi = [name for request in requests if request.driver == "cdi" for name in request.ids]
    # Docker turns each request into the same variable, so only the last request takes effect.
    *earlier, last = [None, *(request for request in requests if request.driver != "cdi")]
    if not (last or cdi or runtime_default):
        return
    deployment.left_out += ["each request for GPUs but the last"] if any(earlier) else []
    names = _gpus_from_variable(deployment, runtime_default) if runtime_default and not last else []
    if last and last.count and last.ids:
        raise MatrixError(
            "the deployment asks for a count of GPUs and for ids, which Docker refuses. Keep "
            "one. In a "
            """`docker run` line, several ids need both quotes: --gpus '"device=0,1"'."""
        )
    if last and last.count and last.count > 1024:
        raise MatrixError(f"no machine has {last.count:,} GPUs. Check the count.")
    if last:
        uses_variable = last.count is None and not last.ids
        counted = ["all"] if (last.count or 0) < 0 else map(str, range(last.count or 0))
        names = (
            _gpus_from_variable(deployment, GPUS_FROM_IMAGE)
            if uses_variable
            else [*last.ids, *counted]
        )
        deployment.set("gpu_driver", last.driver)
        deployment.set("gpu_capabilities", [name for name in last.capabilities if name != "gpu"])
        deployment.left_out += ["the options of the GPU request"] if last.has_options else []
    if cdi and names == [GPUS_FROM_IMAGE]:
        names = []
        deployment.left_out.append(f"the GPUs that the image's {VISIBLE_DEVICES} adds")
    deployment.set("gpus", _gpus_value([*names, *cdi], last.count if last and not cdi else None))
