import itertools
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from matrix.spec.load import parse_spec

quick = settings(
    derandomize=True,
    database=None,
    max_examples=40,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
variables = st.sampled_from("ABCD")
values = st.sampled_from(["1", "1.0", "1.10", "ON", "on"])
axes = st.dictionaries(variables, st.lists(values, min_size=1, max_size=3), min_size=1)
layer = st.dictionaries(variables, st.none() | values)


def dotted(mapping):
    return {f"env.{name}": value for name, value in mapping.items()}


def expanded(**document):
    spec = parse_spec({"model": "builtin:stem", **document}, Path("spec.yaml"), lambda: "docker")
    assert len({item.name for item in spec.environments}) == len(spec.environments)
    return [item.settings.env for item in spec.environments]


def product(axes):
    rows = dict.fromkeys(itertools.product(*axes.values()))
    return [dict(zip(axes, row, strict=True)) for row in rows]


@quick
@given(axes)
def test_each_combination_appears_once_and_in_order(axes):
    assert expanded(matrix=dotted(axes)) == product(axes)


@quick
@given(axes, st.data())
def test_exclude_removes_exactly_what_it_matches(axes, data):
    axes = {name: [*choices, "spare"] for name, choices in axes.items()}
    names = data.draw(st.lists(st.sampled_from(list(axes)), min_size=1))
    rule = {name: axes[name][0] for name in names}
    kept = [row for row in product(axes) if not rule.items() <= row.items()]
    assert expanded(matrix={**dotted(axes), "exclude": [dotted(rule)]}) == kept


@quick
@given(axes)
def test_include_of_a_new_value_adds_one_environment(axes):
    rule = {next(iter(axes)): "new"}
    assert expanded(matrix={**dotted(axes), "include": [dotted(rule)]}) == [*product(axes), rule]


@quick
@given(layer, layer, layer)
def test_layers_merge_like_dictionaries(top, row, own):
    merged = {name: value for name, value in (top | row | own).items() if value is not None}
    assert expanded(env=top, matrix={"env": [row]}, environments={"a": {"env": own}}) == [merged]
