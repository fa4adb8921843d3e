"""Runs `matrix why` on real slowdowns between published releases of Python libraries.

Each slowdown comes from the library's tracker. A stopwatch confirms the slowdown first. The
benchmark then compares the function that matrix ranks first, and its direct caller, with the
functions that the fix changed.
"""

import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uv

from benchmarks import harness

_LOOP = """
for _ in range(100_000):
    frame()
"""
# The fast side's frames are so short that one interruption would dominate a fixed number of them.
# The first frame is left out, as matrix counts it as start-up.
_STOPWATCH = """
import time
frame()
frames, began = 0, time.perf_counter()
while (seconds := time.perf_counter() - began) < 2:
    frame()
    frames += 1
print(seconds * 1e3 / frames)
"""
STOPWATCH_ROUNDS = 3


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
    "werkzeug": LibraryRegression(
        "werkzeug==1.0.1",
        "werkzeug==3.0.0",
        "https://github.com/pallets/werkzeug/issues/2512",
        "https://github.com/pallets/werkzeug/compare/3.0.0...3.0.1",
        ("_parse_data",),
        """\
import io
from werkzeug.formparser import FormDataParser

head = b'--part\\r\\nContent-Disposition: form-data; name="f"; filename="f"\\r\\n\\r\\n'
body = head + b"\\r" + b"1234567890" * 500_000 + b"\\r\\n--part--\\r\\n"
parser = FormDataParser(lambda *_, **__: io.BytesIO(), silent=False)

def frame():
    parser.parse(io.BytesIO(body), "multipart/form-data", len(body), {"boundary": "part"})
""",
    ),
    "networkx": LibraryRegression(
        "networkx==3.1",
        "networkx==3.3",
        "https://github.com/networkx/networkx/pull/7586",
        "https://github.com/networkx/networkx/pull/7586",
        ("weakly_connected_components", "_plain_bfs"),
        """\
import networkx

graph = networkx.empty_graph(1000, networkx.DiGraph)
view = networkx.subgraph_view(graph, filter_node=lambda node: True)

def frame():
    return list(networkx.weakly_connected_components(view))
""",
    ),
}


def stopwatch_ms(folder: Path, requirements: str) -> float:
    """Returns the time of a frame in a virtualenv that matrix has no part in."""
    run = [uv.find_uv_bin(), "run", "-q", "--no-project", "--isolated", "--no-build"]
    run += ["--python", sys.executable, "--with-requirements", requirements]
    output = subprocess.check_output([*run, "python", "stopwatch.py"], cwd=folder)
    return float(output.split()[-1])


def find_fixed_function(regression: LibraryRegression, budget: str) -> tuple[bool, bool]:
    """Returns whether the fix changed the first function, and whether it changed its caller."""
    with harness.scratch() as folder:
        (folder / "app.py").write_text(regression.script + _LOOP)
        (folder / "stopwatch.py").write_text(regression.script + _STOPWATCH)
        sides = {"fast.txt": regression.fast, "slow.txt": regression.slow}
        for name, requirement in sides.items():
            (folder / name).write_text(requirement)
        rounds = [[stopwatch_ms(folder, name) for name in sides] for _ in range(STOPWATCH_ROUNDS)]
        fast, slow = map(statistics.median, zip(*rounds, strict=True))
        why = [sys.executable, "-m", "matrix", "why", *sides, "--frame", "__main__:frame", "--json"]
        output = subprocess.check_output(
            [*why, "--budget", budget, "--", "python", "app.py"],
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
        if caller := function["direct_caller"]:
            print(f"             called by {caller['name']} in {caller['file']}")

    def is_fixed(place: dict[str, Any] | None) -> bool:
        return bool(place and place["name"].rpartition(".")[2] in regression.fixed_functions)

    first = functions[0] if functions else None
    return is_fixed(first), is_fixed(first and first["direct_caller"])


def main() -> None:
    options = harness.options(__doc__, libraries=",".join(REGRESSIONS), budget="300s")
    hits = [
        find_fixed_function(REGRESSIONS[name], options.budget)
        for name in options.libraries.split(",")
    ]
    named = sum(is_named for is_named, _ in hits)
    callers = sum(is_caller and not is_named for is_named, is_caller in hits)
    print(f"The fix changed the first function: {named} of {len(hits)}")
    print(f"The fix changed not that function, but its direct caller: {callers} of {len(hits)}")


if __name__ == "__main__":
    main()
