"""Finding a machine's GPUs, on answers that are written after those of real drivers."""

import pytest
from matrix.runner import gpu as in_worker

from matrix.machine.daemon import DockerDaemon
from matrix.machine.gpu import JETSON, JETSON_RELEASE, Gpu, parse_gpus
from matrix.machine.local_machine import LocalMachine
from matrix.provision.versions.gpu_support import visible_gpus
from matrix.spec.settings import Settings
from tests.simulated_gpu.machine import card, with_nvidia_smi

REMARK = 'Deprecated, see "kmd_version" instead'
MACHINES = {
    "470 lacks compute_cap": ([card("Tesla K80", "470.256.02", None)], [("470.256.02", None)]),
    "535": ([card("NVIDIA GeForce GTX 1080", "535.183.01", "6.1")], [("535.183.01", "6.1")]),
    "two cards": (
        [
            card("Quadro K620", "550.120", "5.0"),
            card("NVIDIA GeForce RTX 4090", "550.120", "8.9", 1),
        ],
        [("550.120", "5.0"), ("550.120", "8.9")],
    ),
    "WSL2": ([card("NVIDIA GeForce RTX 5090 Laptop GPU", "576.02", "12.0")], [("576.02", "12.0")]),
    "MIG": (
        [
            card(
                "NVIDIA H100 80GB HBM3",
                "590.48.01",
                "9.0",
                **{"memory.total": "[Insufficient Permissions]"},
            )
        ],
        [("590.48.01", "9.0")],
    ),
    "610": (
        [card("NVIDIA L40S", "610.57.04", "8.9", kmd_version="610.57.04")],
        [("610.57.04", "8.9")],
    ),
    "a remark for a value": (
        [card("NVIDIA L4", REMARK, "8.9", kmd_version="640.1")],
        [("640.1", "8.9")],
    ),
    "the field removed": (
        [card("NVIDIA L4", None, "8.9", kmd_version="650.1")],
        [("650.1", "8.9")],
    ),
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(cards):
        for name, value in with_nvidia_smi(tmp_path, cards).items():
            monkeypatch.setenv(name, value)

    return install


@pytest.mark.parametrize("name", MACHINES)
def test_the_planner_and_the_worker_read_each_driver(install, name):
    cards, expected = MACHINES[name]
    install(cards)
    assert [(gpu.driver, gpu.architecture) for gpu in LocalMachine(DockerDaemon()).gpus] == expected
    facts = in_worker.gpu_facts({"uuid": cards[-1]["uuid"]})
    assert (facts["gpu.name"], facts["gpu.driver"]) == (cards[-1]["name"], expected[-1][0])
    assert "gpu.memory_mb" not in facts


def test_windows_line_ends_and_complaints():
    assert parse_gpus("NVIDIA T600, 591.86, 7.5, GPU-1a\r\n") == (
        Gpu("NVIDIA T600", "591.86", "7.5", "GPU-1a"),
    )
    assert parse_gpus("No devices were found\n") == ()
    assert parse_gpus("WARNING: infoROM is corrupted, at gpu 0000:01:00.0\nT4, 535.1, 7.5") == (
        Gpu("T4", "535.1", "7.5"),
    )


def test_a_jetson_is_known_in_spite_of_its_nvidia_smi(install, monkeypatch, tmp_path):
    install([card("Orin (nvgpu)", "540.4.0", "[N/A]", uuid="[N/A]", **{"power.limit": "[N/A]"})])
    monkeypatch.setattr(LocalMachine, "paths_exist", lambda _, path: str(path) == JETSON_RELEASE)
    assert LocalMachine(DockerDaemon()).gpus == (JETSON,)
    (tmp_path / "release").write_text("# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n")
    monkeypatch.setattr(in_worker, "_JETSON_RELEASE", str(tmp_path / "release"))
    facts = in_worker.gpu_facts({})
    assert facts["jetson.release"] == "36.4.3" and "N/A" not in "".join(facts.values())


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({}, "new old"),
        ({"gpus": "1"}, "old"),
        ({"gpus": [1]}, "new"),
        ({"gpus": "device=GPU-aa"}, "old"),
        ({"gpus": "nvidia.com/gpu=0"}, "old"),
        ({"gpus": "MIG-77"}, "new old"),
        ({"device": "cuda:1"}, "old new"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "1"}}, "old"),
        ({"env": {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}}, "old new"),
    ],
)
def test_the_card_in_use_comes_first(settings, names):
    cards = (Gpu("old", "550.1", "3.5", "GPU-aa"), Gpu("new", "550.1", "8.9", "GPU-bb"))
    found = visible_gpus(Settings(**{"device": "cuda", **settings}), cards)
    assert [gpu.name for gpu in found] == names.split()
