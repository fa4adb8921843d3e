import shutil
import subprocess
import threading
import time

import pytest

from matrix.machine.energy import EnergyUnavailable, MachineEnergyMeter
from matrix.machine.lookup import LOCAL_MACHINE
from matrix.probes import energy
from matrix.report.extra_tables import extra_tables
from matrix.spec.settings import Settings

RANGE = 100_000_000
ZONES = {"0": "package-0", "0:0": "core", "0:1": "dram", "1": "psys"}
NVML = """
#include <stdlib.h>
static unsigned long long millijoules = 1000000;
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { *device = &millijoules; return 0; }
int nvmlDeviceGetTotalEnergyConsumption(unsigned long long *device, unsigned long long *value) {
    *value = *device += 2500;
    return getenv("TOO_OLD") ? 3 : 0;
}
"""


@pytest.fixture
def set_joules(tmp_path, monkeypatch):
    """Simulated RAPL zones, which all show the same count."""
    monkeypatch.setenv("MATRIX_POWERCAP", str(tmp_path / "powercap"))
    for name, seconds in (("BLOCK", 0.5), ("IDLE", 0.5), ("COOLING", 0)):
        monkeypatch.setattr(energy, f"{name}_SECONDS", seconds)
    zones = {tmp_path / f"powercap/intel-rapl:{key}": name for key, name in ZONES.items()}
    for zone, name in zones.items():
        zone.mkdir(parents=True)
        (zone / "name").write_text(f"{name}\n")
        (zone / "max_energy_range_uj").write_text(f"{RANGE}\n")

    def set_joules(joules):
        for zone in zones:
            (zone / "next").write_text(f"{int(joules * 1e6) % RANGE}\n")
            (zone / "next").replace(zone / "energy_uj")

    set_joules(90)
    return set_joules


@pytest.fixture
def meters():
    meters = energy.EnergyMeters()
    yield meters
    meters.close()


def test_a_counter_that_wraps_and_zones_that_overlap(set_joules, meters):
    used = meters.measure(Settings(), lambda _: set_joules(130) or 8)
    assert used.joules == pytest.approx({"package-0": 40, "dram-0": 40})
    assert (used.inferences, used.idle_watts) == (8, 0)


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        (Settings(), "does not move"),
        (Settings(engine="openvino", device="npu"), "no counter is known to cover device npu"),
    ],
)
def test_it_never_estimates(set_joules, meters, settings, why):
    used = meters.measure(settings, lambda _: 8)
    assert why in used.not_measured and not used.joules


def test_nvml(needs, tmp_path, monkeypatch, meters):
    needs(shutil.which("cc"), "a C compiler")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libnvidia-ml.so.1"]
    subprocess.run(command, input=NVML, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("MATRIX_POWERCAP", str(tmp_path))
    monkeypatch.setattr(energy, "IDLE_SECONDS", 0.01)
    assert meters.measure(Settings(device="cuda"), lambda _: 1).joules == {"gpu-0": 2.5}
    # The GPU's idle power says nothing about work on the CPU.
    assert "no RAPL counter" in meters.measure(Settings(), lambda _: 1).not_measured
    monkeypatch.setenv("TOO_OLD", "1")
    meter = MachineEnergyMeter(LOCAL_MACHINE)
    assert "gave error 3" in meter.read().missing["gpu"]
    meter.close()


def test_a_counter_that_goes_away(set_joules, tmp_path):
    meter = MachineEnergyMeter(LOCAL_MACHINE)
    before = meter.read()
    shutil.rmtree(tmp_path / "powercap")
    with pytest.raises(EnergyUnavailable, match="could no longer be read"):
        meter.read().since(before)
    meter.close()


def test_a_run_at_a_steady_100_watts(set_joules, small_model, one_launch):
    done, began = threading.Event(), time.monotonic()

    def count():
        while not done.wait(0.01):
            set_joules(50 * (time.monotonic() - began))

    counter = threading.Thread(target=count)
    counter.start()
    try:
        _, summary = one_launch(
            "model: small.onnx\nlauncher: host\nmetric: energy\npace: 20fps", layers=False
        )
    finally:
        done.set()
        counter.join()
    [measured] = summary.measurements
    used = measured.energy
    assert (used.watts, used.idle_watts) == pytest.approx((100, 100), rel=0.3)
    assert used.joules * used.fps_per_watt == pytest.approx(1)
    assert measured.value == pytest.approx(used.joules * 1e3)
    assert used.joules == pytest.approx(100 / 20, rel=0.5)


def test_without_counters_the_report_says_not_measured(
    tmp_path, monkeypatch, small_model, one_launch
):
    monkeypatch.setenv("MATRIX_POWERCAP", str(tmp_path))
    _, summary = one_launch(
        "model: small.onnx\nlauncher: host\nmetric: energy\nmatrix: {threads: [1, 2]}", layers=False
    )
    assert summary.comparisons[0].verdict == "inconclusive"
    [table] = (table for table in extra_tables(summary, "small") if table.title == "Energy")
    assert table.rows[0][1:] == [*"----", "not measured: on this machine, there is no RAPL counter"]
