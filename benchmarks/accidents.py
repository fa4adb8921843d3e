"""Checks whether a chance effect that repeats in every launch can produce a false verdict.

Each candidate is the baseline with one change that should not matter. --python names a Python with
another release of matrix, to get that release's verdicts.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks import operators
from benchmarks.harness import matrix, options, scratch

SETUPS = {
    "nothing": "",
    "freed": "bytearray(4_000_000)",
    "held": "held = [bytearray(n) for n in (600, 5_000, 70_000)]",
    "imports": "import ssl, decimal, sqlite3, numpy",
}


def environments(folder: Path, model: Path) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for name, code in SETUPS.items():
        (folder / f"{name}.py").write_text(code)
        found[name] = {"setup": f"{name}.py"}
    far = folder / f"{'long' * 40}.onnx"
    far.write_bytes(model.read_bytes())
    found["path"] = {"setup": "nothing.py", "model": str(far)}
    found["variables"] = {"setup": "nothing.py", "env": {"PADDING": "x" * 2_345}}
    return found


def main() -> None:
    asked = options(
        __doc__, only="depthwise5,conv3,relu,resize", opencv="4.7.0", python=sys.executable
    )
    tally = Counter[str]()
    with scratch() as folder:
        for model, _ in operators.saved(folder, asked.only.split(",")):
            spec = {
                "model": str(model),
                "engine": "opencv",
                "opencv": asked.opencv,
                "budget": "10s",
            }
            spec |= {"threads": 1, "affinity": [0], "environments": environments(folder, model)}
            found = matrix(folder, "run", spec, python=asked.python).result["comparisons"]
            tally.update(item["verdict"] for item in found)
            cells = (f"{i['candidate']} {i['ratio']:.3f} {i['verdict']}" for i in found)
            print(f"{model.stem}: {', '.join(cells)}", flush=True)
    print(dict(tally))


if __name__ == "__main__":
    main()
