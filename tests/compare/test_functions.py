"""The search for slow functions, on simulated stack samples."""

import pytest
from pydantic import ValidationError

from matrix.results.stacks import StackProfile
from tests.simulated_stacks import DETECT, MAIN, PROGRAM, StackSimulator, exact_verdict

TOTAL = sum(PROGRAM.values())
PLANTED = {**PROGRAM, f"{DETECT} ocr/det.py:check:200": TOTAL / 20}
TRIALS = [20, pytest.param(300, marks=pytest.mark.slow)]
MACHINES = {"quiet": {"drift": 0.01}, "drifting": {}, "noisy": {"drift": 0.2, "noise": 0.15}}


def found(candidate, baseline=PROGRAM, seed=0):
    return StackSimulator(seed).functions(baseline, candidate, exact_verdict(baseline, candidate))


def names(functions):
    return [function.name for function in functions]


def replaced(old, new, program=PROGRAM):
    return {stack.replace(old, new): ms for stack, ms in program.items()}


@pytest.mark.parametrize("trials", TRIALS)
@pytest.mark.parametrize("machine", MACHINES)
def test_a_function_that_adds_five_percent_ranks_first(machine, trials):
    simulator = StackSimulator(1, **MACHINES[machine])
    first = [names(simulator.functions(PROGRAM, PLANTED))[:1] for _ in range(trials)]
    assert first.count(["check"]) >= 0.95 * trials


@pytest.mark.parametrize("trials", TRIALS)
@pytest.mark.parametrize("machine", [*MACHINES.values(), {"burst": 10}])
def test_identical_sides_name_no_function(machine, trials):
    simulator = StackSimulator(2, **machine)
    false_findings = sum(bool(simulator.functions(PROGRAM, PROGRAM)) for _ in range(trials))
    # A rate below 1% can still give one finding in the short series.
    assert false_findings <= max(1, trials / 100)


def test_a_function_has_its_times_its_interval_and_the_users_line():
    [function] = found(PLANTED)
    assert (function.name, function.file, function.line) == ("check", "ocr/det.py", 200)
    assert (function.caller.file, function.caller.line) == ("app.py", 12)
    assert function.baseline == 0 < function.low < TOTAL / 20 < function.high
    assert function.candidate == pytest.approx(TOTAL / 20, rel=0.25)


def test_the_direct_caller_is_the_one_that_makes_the_new_calls():
    usual = {**PROGRAM, f"{DETECT} lib.py:load:5 lib.py:find:1": 30}
    [function] = found({**usual, f"{DETECT} lib.py:resolve:9 lib.py:find:1": 20}, baseline=usual)
    assert (function.name, function.caller.name) == ("find", "detect")
    assert (function.direct_caller.name, function.direct_caller.line) == ("resolve", 9)


def test_a_faster_candidate_names_the_function_that_it_no_longer_runs():
    [function] = found(PROGRAM, baseline=PLANTED)
    assert function.name == "check"
    assert function.low < -TOTAL / 20 < function.high < 0 == function.candidate
    assert function.share > 0.7


def test_a_clear_gap_stops_the_sampling_early():
    candidate = {**PROGRAM, f"{MAIN} app.py:wait:3": TOTAL}
    simulator = StackSimulator(0)
    assert simulator.analyse(PROGRAM, candidate, exact_verdict(PROGRAM, candidate)).launches == 3
    assert 15 <= simulator.analyse(PROGRAM, PROGRAM).seconds <= 20


def test_a_function_with_nearly_all_the_time_is_named_although_its_share_hardly_moves():
    run = next(iter(PROGRAM))
    [function] = found({**PROGRAM, run: 3000}, baseline={**PROGRAM, run: 2000})
    assert function.name == "Session.run"
    assert function.low < 1000 < function.high


def test_a_large_slowdown_does_not_blame_the_functions_whose_shares_it_shrinks():
    assert names(found({**PROGRAM, f"{MAIN} app.py:decode:20": 400})) == ["decode"]


def test_an_even_slowdown_is_divided_like_the_time():
    functions = found({stack: 2 * ms for stack, ms in PROGRAM.items()})
    assert functions[0].name == "Session.run"
    assert functions[0].share == pytest.approx(0.5, abs=0.08)
    assert not any(function.includes_calls for function in functions)


def test_a_gap_in_many_small_functions_belongs_to_their_caller():
    small = {f"{MAIN} app.py:draw:25 ocr/draw.py:part{n}:1": 0.5 for n in range(40)}
    [function] = found({**PROGRAM, **dict.fromkeys(small, 1.5)}, baseline={**PROGRAM, **small})
    assert (function.name, function.includes_calls) == ("draw", True)


def test_a_caller_and_its_callee_do_not_share_any_time():
    extra = {f"{MAIN} app.py:new:5": 20, f"{MAIN} app.py:new:6 lib.py:inner:1": 30}
    functions = found({**PROGRAM, **extra})
    assert names(functions) == ["inner", "new"]
    assert [f.candidate for f in functions] == pytest.approx([30, 20], rel=0.2)
    assert sum(function.share for function in functions) == pytest.approx(1, abs=0.1)


def test_two_methods_of_one_name_in_one_file_are_different_functions():
    slower = {**PROGRAM, f"{DETECT} ocr/det.py:Resize.__call__:90": 30}
    [function] = found(slower)
    assert function.name == "Resize.__call__"
    assert function.baseline == pytest.approx(8, rel=0.25)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ocr/", "ocr_v2/"),
        ("app.py:decode:20", "app_io.py:decode:3"),
        ("app.py:decode", "app.py:read_image"),
        ("ocr/det.py:Detector.__call__:40", "ocr/base.py:Stage.apply:7"),
        ("app.py:decode:20", "app.py:decode:21 app.py:extracted:50"),
        (" ocr/det.py:Normalize.__call__:120", ""),
        ("app.py", "app2.py"),
    ],
    ids=["folder", "moved", "renamed", "caller", "extracted", "inlined", "script"],
)
def test_a_change_of_names_is_not_a_gap(old, new):
    extra = {f"{MAIN} app.py:draw:26 ocr/draw.py:outline:99": 8}
    assert names(found(replaced(old, new, {**PROGRAM, **extra}))) == ["outline"]


def test_a_renamed_function_that_is_slower_keeps_its_earlier_time():
    [function] = found(replaced("decode", "read", {**PROGRAM, f"{MAIN} app.py:decode:20": 40}))
    assert function.name == "read"
    assert function.baseline == pytest.approx(12, rel=0.25)


@pytest.mark.parametrize(
    "nodes", [[(0, 0, 1)], [(-1, 1, 1)], [(-1, 0, -1)], [(n - 1, 0, 1) for n in range(300)]]
)
def test_a_damaged_tree_is_refused(nodes):
    with pytest.raises(ValidationError):
        StackProfile(frames=[{"name": "f", "file": "a.py", "line": 1}], nodes=nodes)
