"""Counts how often the one slow layer among 100 is ranked first, at the first interim analysis.

The slow layer has a 7x7 kernel where the others have 3x3, which slows the model by about 4%.
"""

import random

from benchmarks import models
from benchmarks.harness import RUNTIME, THREADS, matrix, options, rate, scratch

COUNT = 100


def main() -> None:
    asked = options(__doc__, trials=100)
    for title, settings in THREADS.items():
        with scratch() as folder:
            slowed = {
                f"wide{n}": n
                for n in random.Random(0).sample(range(COUNT), min(COUNT, asked.trials))
            }
            named = {
                name: {"model": models.chain(folder / f"{name}.onnx", COUNT, wide, like=COUNT)}
                for name, wide in {"usual": None, **slowed}.items()
            }
            spec = {"onnxruntime": RUNTIME, **settings, "budget": "1s", "environments": named}
            found = matrix(folder, "run", spec).result["comparisons"]
        hits = [c["layers"][0]["name"] == f"conv{slowed[c['candidate']]}" for c in found]
        print(f"{title}: {rate(hits)}", flush=True)


if __name__ == "__main__":
    main()
