"""Measures `report`, `bundle` and `diff` on runs of 100 and of 10 real environments.

Usage: python -m benchmarks.many_environments [DIR]

The runs take several minutes, and are kept in DIR for the next time.
"""

import sys
import tempfile
from pathlib import Path

import onnx
import yaml
from tabulate import tabulate

from benchmarks.footprint import footprint
from matrix.workload.builtin import GraphBuilder

_LEVELS = ["all", "off"]


def _measure(folder: Path, count: int, out: str) -> None:
    graph, tensor = GraphBuilder(), "images"
    for _ in range(10):
        tensor = graph.node("Relu", graph.conv(tensor, (8, 8), 3))
    onnx.save(graph.model("tiny", [1, 8, 32, 32], [1, 8, 32, 32]), folder / "tiny.onnx")
    axes = {"options.graph_optimization_level": _LEVELS, "env.COPY": [*range(count // 2)]}
    spec = {"model": "tiny.onnx", "launcher": "host", "threads": 1, "budget": "1s", "matrix": axes}
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    done = footprint(folder, "run", "spec.yaml", "--out", out)
    print(f"run of {count}: exit {done.code}, {done.cpu_seconds:.1f} s, {done.peak_mb:.0f} MB")


def _costs(folder: Path) -> dict[str, float]:
    sides = [f"run:options.graph_optimization_level={level},env.COPY=0" for level in _LEVELS]
    commands = {
        "report": ("report", "run", "--out", "report.html", "--force"),
        "bundle": ("bundle", "run", "--force"),
        "report of the bundle": ("report", "run.zip"),
        "diff of two environments": ("diff", *sides),
        "diff of two runs": ("diff", "run", "again"),
    }
    figures: dict[str, float] = {}
    for name, command in commands.items():
        done = footprint(folder, *command)
        if done.code:
            sys.exit(f"matrix {' '.join(command)} ended with {done.code} in {folder}")
        figures |= {f"{name}, CPU s": done.cpu_seconds, f"{name}, peak MB": done.peak_mb}
    stored = sum(path.stat().st_size for path in (folder / "run").rglob("*") if path.is_file())
    sizes = {name: (folder / name).stat().st_size for name in ("report.html", "run.zip")}
    return figures | {f"{name}, MB": n / 1e6 for name, n in {"folder": stored, **sizes}.items()}


def main(root: Path) -> None:
    found = []
    for count in (10, 100):
        (folder := root / str(count)).mkdir(parents=True, exist_ok=True)
        for out in ("run", "again"):
            if not (folder / out).exists():
                _measure(folder, count, out)
        found.append(_costs(folder))
    few, many = found
    rows = [(name, few[name], many[name], many[name] / few[name]) for name in few]
    print(tabulate(rows, ["", "10", "100", "ratio"], floatfmt=".1f"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
