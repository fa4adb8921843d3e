import pytest

from matrix.doctor.survey import Survey, diagnose
from matrix.machine.gpu import Gpu

DAEMON = {"ServerVersion": "28.2.0", "KernelVersion": "6.8.0-1-generic", "CpuCfsQuota": True}
SOUND = {"daemon": DAEMON, "gpus": (Gpu("RTX", "580.1", "8.6"),), "load": 0.1, "cores": 4}


@pytest.mark.parametrize(
    ("changes", "check", "fix"),
    [
        ({"daemon_fault": "no daemon (permission denied). More"}, "engine", "docker group"),
        (
            {"daemon": {**DAEMON, "CpuCfsQuota": False, "SecurityOptions": ["name=rootless"]}},
            "limits",
            "Delegate=",
        ),
        ({"daemon": {**DAEMON, "ServerVersion": "4.9.3"}, "podman": True}, "podman", "5.4"),
        (
            {"daemon": {**DAEMON, "KernelVersion": "5.15.167.4-microsoft-standard-WSL2"}},
            "ssbd",
            "5.16",
        ),
        ({"gpus": (), "wsl": True}, "gpu", "on Windows"),
        ({"gpus": (Gpu("RTX", "535.54", "8.6"),)}, "driver", "CUDA 13 needs driver 580"),
        ({"passthrough_fault": "no device driver"}, "gpu toolkit", "nvidia-ctk runtime configure"),
        ({"governors": frozenset(["powersave"])}, "governor", "cpupower"),
        ({"load": 3.0}, "load", "Stop other work"),
    ],
)
def test_each_fault_has_its_fix_and_no_other(changes, check, fix):
    [found] = [finding for finding in diagnose(Survey(**{**SOUND, **changes})) if finding.fix]
    assert found.check == check and fix in found.fix
