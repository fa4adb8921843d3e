"""A seeded run of each kind that a report is made for."""

from pathlib import Path

from matrix.investigate.findings.base import MeasuredRatio
from matrix.investigate.findings.bisection import Bisection, BisectionStep
from matrix.investigate.findings.explanation import Explanation, UntestedDifference
from matrix.investigate.findings.explanation import TestedSettings as Outcome
from matrix.investigate.fixes import fix_code_for, fix_for
from matrix.spec.environment import make_environment
from tests.samples.synthetic import make_run, many_layers

PASTED = [Path(__file__).parents[1] / f"samples/pasted/layers-{w}.txt" for w in ("before", "after")]
GAP = {"verdict": "slower", "ratio": 1.5, "low": 1.47, "high": 1.53}
HEALED = MeasuredRatio(verdict="faster", ratio=0.667, low=0.65, high=0.68)
NO_GAP = {"verdict": "same", "ratio": 1.0, "low": 0.99, "high": 1.01}
FLAGS = " ".join(f"-Wsome-warning-{number}" for number in range(60))
IN_CACHE = "/home/planted/.cache/repro-matrix/venvs/{}/env/lib/site-packages/cv2/../../lib64:"
UV_FAILURE = "the build failed: No solution found cause: Because 1.99 has no wheels, it cannot be."


def release(version, package="onnxruntime", **about):
    facts = {"runtime": f"{package} {version}", f"packages.{package}": version}
    return {
        **about,
        "settings": {package: version, **about.get("settings", {})},
        "facts": {**facts, **about.get("facts", {})},
    }


def long_names(folder, shapes=30):
    """Two images by two levels of optimisation. Only the image matters."""
    environments = {}
    for number, cuda in enumerate(("11.8", "12.4")):
        for level in ("basic", "extended"):
            image = f"registry.example.org/team/inference/production-server:cuda{cuda}-ubuntu22.04"
            environments[f"image={image},options.graph_optimization_level={level}"] = {
                "ratio": 1 + 0.5 * number,
                "settings": {"image": image, "options.graph_optimization_level": level},
                "shapes": [f"x 1x3x{32 * (n + 1)}x640 float32" for n in range(shapes)],
                "facts": {
                    "kernel": f"5.15.{number}-generic",
                    "build.C/C++.C++ flags (Release)": f"{FLAGS} -O{3 - number} {FLAGS}",
                    "env.LD_LIBRARY_PATH": IN_CACHE.format(str(number) * 16),
                    "env.MALLOC_ARENA_MAX": str(number + 1),
                    "provider.precision": ("f32", "bf16")[number],
                    "packages.onnxruntime": f"1.2{number}.0",
                },
            }
    return make_run(folder, environments)


def dozen(folder, layers=3, workloads=("net",), shapes=0):
    """Six releases by two thread counts. From 1.21 on they are slower."""
    environments = {
        f"onnxruntime=1.{minor}.0,threads={threads}": release(
            f"1.{minor}.0",
            ratio=(1.5 if minor > 20 else 1) / threads**0.3,
            settings={"threads": threads},
            facts={"threads.runtime": str(threads)},
            shapes=[f"x 1x{n + 1} float32" for n in range(shapes)],
        )
        for minor in range(18, 24)
        for threads in (1, 2)
    }
    return make_run(folder, environments, many_layers(layers), workloads)


def memory(folder):
    """The one that needs more memory is the faster."""
    environments = {"lean": {"mib": 100}, "hungry": {"mib": 200, "ratio": 0.5}}
    return make_run(folder, environments, metric="memory")


def changed_outputs(folder):
    environments = {
        "opencv=4.7.0": release("4.7.0", "opencv"),
        "opencv=4.8.0": release("4.8.0", "opencv", output=2.0, ratio=1.0285),
        "opencv=4.9.0": release("4.9.0", "opencv"),
        "opencv=4.99": release("4.99", "opencv", error=UV_FAILURE),
    }
    return make_run(folder, environments)


def int8(folder):
    lower = {"precision": "int8 static", "settings": {"precision": "int8"}}
    environments = {"fp32": {"precision": "fp32"}, "int8": {**lower, "ratio": 0.8, "output": 1.02}}
    return make_run(folder, environments)


def offset(folder):
    """One layer gains 2.5 ms, and another loses 1.5 ms of that."""
    environments = {
        "old": {"layer_ms": [5, 2, 3]},
        "new": {"ratio": 0.9, "layer_ms": [2.5, 3.5, 3]},
    }
    return make_run(folder, environments)


def _with(run, kind, **fields):
    found = kind(workload="net", metric="latency", folder=str(run.folder), **fields)
    run.write(kind.file_name, found.model_dump_json())
    return run


def _cause(name, value, folder, **more):
    good = make_environment("good", {"launcher": "host", "model": "builtin:stem"}, folder)
    fixes = {
        "fixes": [fix_for(name, value, good.settings)],
        "fix_code": [fix_code_for(name, value, good)],
    }
    return Outcome(settings=[name], removed=HEALED, **GAP, **fixes | more)


def explain(folder):
    sides = {"fast": {"facts": {"ssbd": "off"}}, "slow": {"ratio": 1.5, "facts": {"ssbd": "on"}}}
    return _with(
        make_run(folder, sides),
        Explanation,
        baseline="fast",
        candidate="slow",
        gap=MeasuredRatio(**GAP),
        measurements=7,
        seconds=41,
        causes=[_cause("ssbd", "off", folder, warning="SSBD guards against Spectre variant 4.")],
        cleared=[Outcome(settings=["env.TZ", "env.LANG", "shm"], **NO_GAP)],
        suspects=[
            UntestedDifference(
                settings=["kernel"], baseline="5.15", candidate="6.1", reason="fixed"
            )
        ],
    )


def why(folder):
    variable = "MALLOC_MMAP_THRESHOLD_"
    slow = {"ratio": 1.5, "faults": 5000, "facts": {f"env.{variable}": "16384"}}
    words = {
        "origins": [f"{variable}=16384, set by the image"],
        "fixes": [f"Remove ENV {variable} from Dockerfile:7"],
    }
    return _with(
        make_run(folder, {".venv": {"faults": 0}, "app (compose.yaml)": slow}),
        Explanation,
        baseline=".venv",
        candidate="app (compose.yaml)",
        gap=MeasuredRatio(**GAP),
        causes=[_cause(f"env.{variable}", None, folder, **words)],
        cleared=[Outcome(settings=["env.TZ", "memory"], **NO_GAP)],
    )


def why_with_a_limit(folder):
    """The layers take as long as before, and the fix is no command."""
    sides = {"a": {"layer_ms": [3, 3, 3]}, "b": {"ratio": 1.5, "layer_ms": [3, 3, 3]}}
    cause = Outcome(settings=["cpus"], fixes=["Remove cpus from compose.yaml:9"], **GAP)
    about = {"baseline": "a", "candidate": "b", "gap": MeasuredRatio(**GAP), "causes": [cause]}
    return _with(make_run(folder, sides), Explanation, **about)


def inconclusive_why(folder):
    run = make_run(folder, {"a": {}, "b": {"ratio": 1.027}}, launches=4)
    gap = MeasuredRatio(ratio=1.027, low=1.02, high=1.034)
    return _with(run, Explanation, baseline="a", candidate="b", gap=gap)


def bisect(folder):
    ends = {
        "onnxruntime=1.9.0": release("1.9.0"),
        "onnxruntime=1.23.2": release("1.23.2", ratio=1.5),
    }
    tried = (("1.21.0", "bad"), ("1.10.0", "good"), ("1.20.1", "good"))
    return _with(
        make_run(folder, ends),
        Bisection,
        package="onnxruntime",
        good="1.9.0",
        bad="1.23.2",
        change="slower",
        gap=MeasuredRatio(**GAP),
        step=MeasuredRatio(**GAP),
        last_good="1.20.1",
        first_bad="1.21.0",
        probes=[BisectionStep(version=version, result=result) for version, result in tried],
        newest="1.24.0",
        newest_shows_it=False,
        newest_gap=MeasuredRatio(**NO_GAP),
    )
