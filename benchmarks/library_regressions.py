"""Runs `matrix why` on real slowdowns between published releases of Python libraries.

Each slowdown comes from the library's tracker. A stopwatch confirms the slowdown first. The
benchmark then compares the function that matrix ranks first with those that the fix changed.
"""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import uv

from benchmarks import harness

_LOOP = """
import sys, time
began = time.perf_counter()
for _ in range(int(sys.argv[1])):
    frame()
print((time.perf_counter() - began) * 1e3 / int(sys.argv[1]))
"""
STOPWATCH_FRAMES, FRAMES = "100", "100000"


@dataclass(frozen=True)
class LibraryRegression:
    """A slowdown between two releases, and a script whose function `frame` shows it."""

    fast: str
    slow: str
    report: str
    fix: str
    # The functions that the fix changed and that exist in the slow release, without their class.
    fixed_functions: tuple[str, ...]
    script: str


REGRESSIONS = {
    "nltk": LibraryRegression(
        "nltk==3.6.5",
        "nltk==3.6.7",
        "https://github.com/nltk/nltk/issues/3013",
        "https://github.com/nltk/nltk/pull/3014",
        ("_match_potential_end_contexts",),
        """\
from nltk.tokenize.punkt import PunktSentenceTokenizer

tokenizer = PunktSentenceTokenizer()
text = "The parcel arrived two days late, and nobody called me \\N{THUMBS DOWN SIGN}. " * 5000

def frame():
    return tokenizer.tokenize(text)
""",
    ),
    "transformers": LibraryRegression(
        "transformers==4.57.1",
        "transformers==5.9.0",
        "https://github.com/huggingface/transformers/issues/46315",
        "https://github.com/huggingface/transformers/pull/46323",
        ("_convert_token_to_id_with_added_voc",),
        """\
from transformers import ByT5Tokenizer

tokenizer = ByT5Tokenizer()
added = [chr(0x4E00 + number) for number in range(200)]
tokenizer.add_tokens(added)

def frame():
    return tokenizer.convert_tokens_to_ids(added * 2)
""",
    ),
    "jsonschema": LibraryRegression(
        "jsonschema==3.2.0",
        "jsonschema==4.0.1",
        "https://github.com/python-jsonschema/jsonschema/issues/853",
        "https://github.com/python-jsonschema/jsonschema/pull/894",
        ("resolve", "resolve_fragment"),
        """\
from jsonschema import Draft7Validator

kinds = {f"kind{n}": {"properties": {"score": {"type": "number"}}} for n in range(100)}
validator = Draft7Validator({"definitions": kinds, "items": {"$ref": "#/definitions/kind0"}})

def frame():
    validator.validate([{"score": 0.5}] * 50)
""",
    ),
}


def stopwatch_ms(folder: Path, requirements: str) -> float:
    """Returns the time of a frame in a virtualenv that matrix has no part in."""
    run = [uv.find_uv_bin(), "run", "-q", "--no-project", "--isolated", "--no-build"]
    run += ["--python", sys.executable, "--with-requirements", requirements]
    output = subprocess.check_output([*run, "python", "app.py", STOPWATCH_FRAMES], cwd=folder)
    return float(output.split()[-1])


def names_a_fixed_function(regression: LibraryRegression, budget: str) -> bool:
    with harness.scratch() as folder:
        (folder / "app.py").write_text(regression.script + _LOOP)
        sides = {"fast.txt": regression.fast, "slow.txt": regression.slow}
        for name, requirement in sides.items():
            (folder / name).write_text(requirement)
        fast, slow = (stopwatch_ms(folder, name) for name in sides)
        why = [sys.executable, "-m", "matrix", "why", *sides, "--frame", "__main__:frame", "--json"]
        output = subprocess.check_output(
            [*why, "--budget", budget, "--", "python", "app.py", FRAMES],
            cwd=folder,
            stdin=subprocess.DEVNULL,
        )
    found = json.loads(output)
    functions = found["comparisons"][0]["functions"]
    print(f"{regression.fast} -> {regression.slow}, {regression.report}")
    print(f"  Stopwatch  {fast:.3g} -> {slow:.3g} ms, {slow / fast:.1f} times")
    print(f"  matrix     {found['gap']['verdict']}, {found['gap']['ratio']:.1f} times")
    print(f"  Cause      {[cause['settings'] for cause in found['causes']]}")
    print(f"  Fixed      {', '.join(regression.fixed_functions)}, {regression.fix}")
    for function in functions:
        print(f"  Named      {function['name']} in {function['file']}, {function['share']:.0%}")
    names = (function["name"].rpartition(".")[2] for function in functions[:1])
    return any(name in regression.fixed_functions for name in names)


def main() -> None:
    options = harness.options(__doc__, libraries=",".join(REGRESSIONS), budget="300s")
    hits = [
        names_a_fixed_function(REGRESSIONS[name], options.budget)
        for name in options.libraries.split(",")
    ]
    print(f"The first function is one that the fix changed: {sum(hits)} of {len(hits)}")


if __name__ == "__main__":
    main()
