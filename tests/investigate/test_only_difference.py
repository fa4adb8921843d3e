"""The first comparison names the cause only if exactly one setting differs."""

import pytest

from matrix.investigate.candidate_causes import EnvironmentDifferences
from matrix.investigate.cause_finder import conclusions_for_only_difference
from matrix.results.manifest import EnvironmentFingerprint
from matrix.spec.load import parse_spec
from tests.simulation import Noise

PASSES = {"env": {"PASSES": "6"}}


@pytest.mark.parametrize(
    ("settings", "facts", "expected"),
    [
        (PASSES, {"env.PASSES": "6"}, "env.PASSES"),
        (PASSES, {}, None),
        (PASSES, {"env.PASSES": "6", "cpu.model": "another"}, None),
        (PASSES, {"env.PASSES": "6", "packages.numpy": "2.0"}, None),
        (PASSES | {"threads": "2"}, {"env.PASSES": "6"}, None),
        ({}, {"env.PASSES": "6"}, None),
    ],
)
def test_any_other_difference_needs_the_search(tmp_path, settings, facts, expected):
    document = {"model": "builtin:stem", "environments": {"a": {}, "b": settings}}
    pair = tuple(parse_spec(document, tmp_path / "s.yaml", lambda: "host").environments)
    shared = {"cpu.model": "one", "packages.numpy": "1.26"}
    fingerprints = tuple(
        EnvironmentFingerprint.model_construct(facts=shared | own) for own in ({}, facts)
    )
    assert EnvironmentDifferences(pair, fingerprints).only_difference == expected


@pytest.mark.parametrize(("ratio", "verdict"), [(2, "faster"), (0.5, "slower")])
def test_the_comparison_counts_in_both_directions(ratio, verdict):
    gap = Noise().verdict(ratio)
    [cause] = conclusions_for_only_difference("env.PASSES", gap).causes
    assert cause.added is gap and cause.removed.verdict == verdict
    assert cause.removed.interval.high == pytest.approx(1 / gap.interval.low)
