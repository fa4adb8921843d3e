"""Runs `matrix why` on two third-party applications, RapidOCR and deface.

Each case compares a virtualenv with a compose file. The two have harmless differences and one
planted cause. The case with a slow package uses deface, since none of the tested onnxruntime
releases slows RapidOCR much. Each case is also timed by the program's own clock, under plain
`docker run` and in the virtualenv.

In the case `batch`, the program moves its inputs and appends to a log, and those files must be
unchanged afterwards. `overhead` compares a frame's time under matrix with the program's own clock.
--folder keeps the project.
"""

import json
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import options, scratch
from matrix.catalogue import default_base_image
from matrix.compare import intervals
from matrix.compare.summary import Measurement

PACKAGES = (
    *("rapidocr-onnxruntime==1.4.4", "deface==1.5.0", "onnxruntime==1.23.2", "numpy==1.26.4"),
    *("pyclipper", "shapely", "six", "pyyaml", "pillow", "tqdm", "packaging", "protobuf"),
)
USUAL, OLD = "opencv-python-headless==4.10.0.84", "opencv-python-headless==4.5.5.64"
OCR = """\
from rapidocr_onnxruntime import RapidOCR

reader = RapidOCR(det_limit_side_len=224)

def frame(path):
    return [line[1] for line in reader(path)[0]]
"""
FACES = """\
import cv2
from deface.centerface import CenterFace

detector = CenterFace(backend="opencv")

def frame(path):
    return detector(cv2.imread(path))[0]
"""
LOOP = """
import statistics, sys, time

times = []
for _ in range(int(sys.argv[2])):
    began = time.perf_counter()
    print(*frame(sys.argv[1]))
    times.append(time.perf_counter() - began)
print(statistics.fmean(times[2:]) * 1e3)
"""
BATCH = """
import glob, os, shutil, time

began, names = time.perf_counter(), sorted(glob.glob("data/inputs/*"))
os.makedirs("data/done", exist_ok=True)
for name in names:
    with open("data/results.csv", "a") as results:
        print(name, *frame(name), sep=",", file=results)
    shutil.move(name, "data/done")
print((time.perf_counter() - began) * 1e3 / len(names))
"""
DOCKERFILE = """\
FROM {base}
COPY wheels /wheels
COPY requirements.txt .
RUN python3 -m venv /venv
RUN /venv/bin/pip install --no-deps --no-index -f /wheels -r requirements.txt
ENV PATH=/venv/bin:$PATH PYTHONUNBUFFERED=1 APP_ENV=production
{variable}
WORKDIR /app
COPY app.py receipt.png ./
ENTRYPOINT ["python", "app.py"]
"""
COMPOSE = """\
services:
  app:
    build: .
    environment: {{TZ: UTC, LOG_LEVEL: info, LANG: C.UTF-8, API_TOKEN: 9fK2mQ7xLp0aZ4}}
    mem_limit: 2g
    shm_size: 256m
    ulimits: {{nofile: 4096}}
    ports: ["8080:80"]
    volumes: ["./data:/app/data"]
    {limit}
"""
# The planted cause of each case, and the setting that matrix must name.
CASES: dict[str, tuple[dict[str, str], list[str]]] = {
    "variable": ({"variable": "ENV MALLOC_MMAP_THRESHOLD_=16384"}, ["env.MALLOC_MMAP_THRESHOLD_"]),
    "limit": ({"limit": "cpus: 1"}, ["cpus"]),
    "package": ({"script": FACES, "opencv": OLD}, ["packages.opencv-python-headless"]),
    "batch": ({"limit": "cpus: 1", "loop": BATCH}, ["cpus"]),
    "nothing": ({}, []),
}
PROGRAM = ("app.py", "receipt.png")
TAG = "matrix-benchmark:app"
_FRAMES, _INPUTS = 26, 20


def output(folder: Path, *command: str | Path) -> str:
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"{command} failed: {done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def make_project(folder: Path) -> None:
    receipt = np.full((224, 320, 3), 255, np.uint8)
    cv2.putText(receipt, "TOTAL 12.80", (20, 100), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    cv2.imwrite(str(folder / "receipt.png"), receipt)
    (folder / ".dockerignore").write_text(".venv\nruns\ndata\n")
    if not (folder / ".venv").exists():
        download = (sys.executable, "-m", "pip", "download", "--no-deps", "-d", "wheels")
        output(folder, *download, *PACKAGES, USUAL)
        output(folder, *download, OLD)
        output(folder, sys.executable, "-m", "venv", ".venv")
        install = ("install", "--no-deps", "--no-index", "-f", "wheels")
        output(folder, folder / ".venv/bin/pip", *install, *PACKAGES, USUAL)


def refill(folder: Path) -> None:
    shutil.rmtree(folder / "data", ignore_errors=True)
    (folder / "data/inputs").mkdir(parents=True)
    (folder / "data/results.csv").write_text("file,text\n")
    for number in range(_INPUTS):
        shutil.copy(folder / "receipt.png", folder / f"data/inputs/{number}.png")


def own_files(folder: Path) -> dict[Path, bytes]:
    paths = [*folder.glob("*"), *folder.glob("data/**/*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def plant(
    folder: Path,
    variable: str = "",
    limit: str = "",
    opencv: str = USUAL,
    script: str = OCR,
    loop: str = LOOP,
) -> None:
    (folder / "app.py").write_text(script + loop)
    (folder / "requirements.txt").write_text("\n".join([*PACKAGES, opencv, ""]))
    (folder / "Dockerfile").write_text(
        DOCKERFILE.format(base=default_base_image(), variable=variable)
    )
    (folder / "compose.yaml").write_text(COMPOSE.format(limit=limit))
    output(folder, "env", "DOCKER_BUILDKIT=0", "docker", "build", "--network=host", "-t", TAG, ".")


def own_ms(folder: Path, *start: str | Path, frames: int = 40) -> float:
    refill(folder)
    return float(output(folder, *start, str(frames)).split()[-1])


def plain_ratio(folder: Path, limit: str) -> float:
    flags = ["--cpus", limit.split()[-1]] if limit else []
    flags += ["-v", f"{folder}/data:/app/data"]
    there = ("docker", "run", "--rm", "--network=none", *flags, TAG, PROGRAM[1])
    here = (folder / ".venv/bin/python", *PROGRAM)
    return statistics.median(own_ms(folder, *there) / own_ms(folder, *here) for _ in range(3))


def why(folder: Path, case: str) -> None:
    planted, expected = CASES[case]
    plant(folder, **planted)
    plain = plain_ratio(folder, planted.get("limit", "")) if expected else 1
    refill(folder)
    before, began = own_files(folder), time.perf_counter()
    command = (sys.executable, "-m", "matrix", "why", ".venv", "compose.yaml", "--json")
    found = json.loads(output(folder, *command, "--", "python", *PROGRAM, "1000"))
    seconds = time.perf_counter() - began
    causes = [name for cause in found["causes"] for name in cause["settings"]]
    counts = {k: sum(len(own["settings"]) for own in found[k]) for k in ("cleared", "unresolved")}
    gap, largest = found["gap"], found["comparisons"][0]["largest_gap"]
    against = f"by its own clock {plain:.2f}×" if expected else f"at most {largest or math.inf:.1%}"
    print(
        f"{case}: {'right' if causes == expected else 'WRONG'}, {causes} in {seconds:.0f} s; "
        f"{gap['verdict']} {gap['ratio']:.2f}× [{gap['low'] or 0:.2f}, {gap['high'] or 0:.2f}] "
        f"from {found['comparisons'][0]['launches']} launches, {against}; "
        f"files {'unchanged' if own_files(folder) == before else 'CHANGED'}; "
        f"{counts}; {[fix for cause in found['causes'] for fix in cause['fixes']]}",
        flush=True,
    )


def overhead(folder: Path, pairs: int) -> None:
    """Times pairs of one launch under matrix and one plain run, in a random order.

    Both runs have the same number of frames, and are pinned to one core to reduce the noise.
    """
    from matrix.measure.options import MeasureOptions
    from matrix.measure.session import build_and_measure, prepare
    from matrix.progress import Progress
    from matrix.spec.load import parse_spec
    from matrix.summarize.run_summary import summarize

    (folder / "app.py").write_text(FACES + LOOP)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    python = folder / ".venv/bin/python"
    spec = {
        "launcher": "host",
        "interpreter": str(python),
        "program": [str(python), *PROGRAM, "1000"],
    }
    prepared = prepare(parse_spec(spec, folder / "spec.yaml", lambda: "host"), Progress())

    def under_matrix() -> Measurement:
        run = prepared.open_run(folder / "runs/overhead")
        effort = MeasureOptions(layers=False, control=False, max_launches=1, frames=_FRAMES)
        build_and_measure(prepared, run, Progress(), effort)
        shutil.rmtree(run.folder)
        return summarize(run).measurements[0]

    frames, logs = _FRAMES, []
    for _ in range(pairs):
        ways: dict[str, Callable[[], float]] = {
            "matrix": lambda: under_matrix().mean_ms,
            "alone": lambda: own_ms(folder, python, *PROGRAM, frames=frames),
        }
        times = {name: ways[name]() for name in random.sample(sorted(ways), 2)}
        logs.append(float(np.log(times["matrix"] / times["alone"])))
    found = intervals.paired_interval(logs, 0.05)
    print(f"overhead: {found.ratio:.3f}× [{found.low:.3f}, {found.high:.3f}] over {pairs} pairs")
    print(f"of {frames} frames")


def main() -> None:
    asked = options(__doc__, cases=",".join([*CASES, "overhead"]), pairs=40, folder="")
    with scratch() as temporary:
        folder = Path(asked.folder or temporary).absolute()
        folder.mkdir(exist_ok=True)
        make_project(folder)
        for case in filter(None, asked.cases.split(",")):
            if case == "overhead":
                overhead(folder, asked.pairs)
            else:
                why(folder, case)


if __name__ == "__main__":
    main()
