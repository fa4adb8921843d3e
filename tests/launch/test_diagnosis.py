import pytest

from matrix.docker_api.errors import DaemonError, NoDaemonError
from matrix.doctor.survey import MachineSurvey, diagnose
from matrix.doctor.windows import WindowsSurvey
from matrix.machine.gpu import Gpu

DAEMON = {"ServerVersion": "28.2.0", "KernelVersion": "6.8.0-1-generic", "CpuCfsQuota": True}
OLD_KERNEL = {**DAEMON, "KernelVersion": "5.15.167.4-microsoft-standard-WSL2"}
ALIKE = {"windows_cores": 8, "wsl_cores": 8, "wsl_kernel": "6.6.87.2-microsoft-standard-WSL2"}
BALANCED = "GUID des Energieschemas: 381b4222-f694-41f0-9685-ff5bb260df2e  (Ausbalanciert)"
SOUND = {"daemon": DAEMON, "gpus": (Gpu("RTX", "580.1", "8.6"),), "load": 0.1, "cores": 4}


@pytest.mark.parametrize(
    ("changes", "check", "fix"),
    [
        ({"daemon_error": DaemonError("denied", "Join the docker group.")}, "engine", "group."),
        ({"daemon_error": NoDaemonError("none answers", "Start Docker.")}, "engine", "virtualenvs"),
        (
            {"daemon": {**DAEMON, "CpuCfsQuota": False}, "rootless": True},
            "limits",
            "Delegate=",
        ),
        ({"daemon": {**DAEMON, "ServerVersion": "4.9.3"}, "podman": True}, "podman", "5.4"),
        (
            {"daemon": OLD_KERNEL, "components": {"runc": "1.1.12"}},
            "ssbd",
            "5.16",
        ),
        ({"gpus": (), "wsl": True}, "gpu", "on Windows"),
        ({"gpus": (Gpu("RTX", "535.54", "8.6"),)}, "driver", "CUDA 13 needs driver 580"),
        ({"passthrough_error": "no device driver"}, "gpu toolkit", "nvidia-ctk runtime configure"),
        ({"governors": frozenset(["powersave"])}, "governor", "cpupower"),
        ({"windows": WindowsSurvey(**{**ALIKE, "wsl_cores": 4})}, "cores", "threads: 4"),
        (
            {"windows": WindowsSurvey(**ALIKE), "daemon": {**DAEMON, "NCPU": 2}},
            "cores",
            "threads: 2",
        ),
        ({"windows": WindowsSurvey(wsl_kernel="4.4.0-19041-Microsoft")}, "wsl", "--set-version"),
        ({"windows": WindowsSurvey(**ALIKE, power_plan=BALANCED)}, "power plan", "powercfg"),
        ({"windows": WindowsSurvey(**ALIKE, on_battery=True)}, "battery", "Plug"),
        ({"windows": WindowsSurvey(**ALIKE, working_folder="v9fs")}, "folder", "work under ~"),
        ({"cgroups": False}, "limits", "cgroup v2"),
        ({"load": 3.0}, "load", "Stop other work"),
    ],
)
def test_each_fault_has_its_fix_and_no_other(changes, check, fix):
    [found] = [
        finding for finding in diagnose(MachineSurvey(**{**SOUND, **changes})) if finding.fix
    ]
    assert found.check == check and fix in found.fix


@pytest.mark.parametrize(
    "components", [{"runc": "1.2.5"}, {"OCI Runtime (crun)": "crun version 1.1"}]
)
def test_a_runtime_that_opts_out_of_ssbd_is_not_blamed(components):
    survey = MachineSurvey(**{**SOUND, "daemon": OLD_KERNEL, "components": components})
    assert [finding for finding in diagnose(survey) if finding.fix] == []
