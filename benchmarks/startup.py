"""Times --help, planning 1,000 environments, and refusing bad input, as the best of five runs."""

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import models
from benchmarks.harness import options, scratch


def best(folder: Path, code: int, *arguments: str) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "matrix", *arguments],
            cwd=folder,
            capture_output=True,
            check=False,
        )
        times.append(time.perf_counter() - began)
        assert done.returncode == code, done.stderr
    return min(times)


def _matrix(axes: dict[str, list[str]], count: int) -> str:
    variables = {f"env.V{n}": list(range(10)) for n in range(count)}
    return json.dumps({"model": "builtin:stem", "matrix": {**axes, **variables}})


def main() -> None:
    options(__doc__)
    releases = [
        "1.17.3",
        "1.18.1",
        "1.19.2",
        "1.20.0",
        "1.20.1",
        "1.21.0",
        "1.21.1",
        "1.22.0",
        "1.23.1",
        "1.23.2",
    ]
    aliases = "".join(f"x-{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    with scratch() as folder:
        whole = Path(models.chain(folder / "whole.onnx")).read_bytes()
        files = {
            "empty": b"",
            "cut": whole[:-1000],
            "pointer": b"version https://git-lfs.github.com/spec/v1\n",
        }
        for name, content in files.items():
            (folder / f"{name}.onnx").write_bytes(content)
        specs = {
            "plan of 1,000 environments": (0, "plan", _matrix({"onnxruntime": releases}, 2)),
            "an alias bomb": (2, "run", f"x-0: &a0 a\n{aliases}"),
            "a matrix of 100 million": (2, "run", _matrix({}, 8)),
            **{f"{name} model": (2, "run", f"model: {name}.onnx") for name in files},
        }
        print(f"--help: {best(folder, 0, '--help'):.2f} s")
        for title, (code, command, text) in specs.items():
            (folder / "spec.yaml").write_text(text)
            print(f"{title}: {best(folder, code, command, 'spec.yaml'):.2f} s", flush=True)


if __name__ == "__main__":
    main()
