import pytest
from hypothesis import given
from hypothesis import strategies as st

from matrix.report.short_names import MAX_NAME_LENGTH, short_names

LONG = "a-rather-long-name-that-goes-on"


@pytest.mark.parametrize(
    "expected",
    [
        {"onnxruntime=1.20.1,threads=1": None, "onnxruntime=1.21.0,threads=1": None},
        {
            f"onnxruntime={v},threads=1,device=cpu,ssbd=off": f"onnxruntime={v}"
            for v in ("1.20.1", "1.21.0")
        },
        {
            f"interpreter=/srv/projects/vision/{v}/bin/python": f"interpreter=…{v}…"
            for v in ("old", "new")
        },
        {
            f"run_options.memory.arena.enable_shrinkage_now={v}": f"enable_shrinkage_now={v}"
            for v in ("all", "off")
        },
        {f"{LONG}-cuda-{v}-{LONG}": f"…{v}…" for v in ("11.8", "11.10")},
        {
            f"onnxruntime={v},options.graph_optimization_level={level},packages.numpy==={n}": (
                f"onnxruntime={v},…level={level},numpy=={n}"
            )
            for v, level, n in (("1.20.1", "all", "2.0"), ("1.21.0", "basic", "9.9"))
        },
        {"compose.yaml": None, f"/srv/{LONG}/app/.venv/bin/python": "…/app/.venv/bin/python"},
        {"old": None, **{f"{LONG}-{v}-{LONG}": f"…{v}…" for v in "xy"}},
    ],
)
def test_names_keep_what_differs(expected):
    assert short_names(expected) == {name: short or name for name, short in expected.items()}


@given(st.sets(st.lists(st.sampled_from([LONG, *"ab1.=,/ …\n"]), max_size=8).map("".join)))
def test_short_names_stay_apart(names):
    short = short_names(sorted(names))
    assert len(set(short.values())) == len(names)
    assert all(len(name) <= MAX_NAME_LENGTH for name in short.values())
