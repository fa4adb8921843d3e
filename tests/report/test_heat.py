from matrix.report import heat_maps
from matrix.summarize.run_summary import summarize
from tests.samples.synthetic import grid, make_run


def standings(heat_map):
    return [[cell and cell.status for cell in row] for row in heat_map.rows.values()]


def test_a_matrix_with_a_hole_and_a_failure(tmp_path):
    environments = grid(2, 3)
    del environments["onnxruntime=1.12,threads=2"]
    environments["onnxruntime=1.13,threads=3"]["error"] = "it crashed."
    found = heat_maps.axes_heat_map(summarize(make_run(tmp_path, environments, launches=4)), "net")
    assert found.columns == ["onnxruntime=1.12", "onnxruntime=1.13"]
    assert dict(zip(found.rows, standings(found), strict=True)) == {
        "threads=1": ["baseline", "slower"],
        "threads=2": [None, "slower"],
        "threads=3": ["faster", "failed"],
    }


def test_one_axis_is_no_grid_but_several_workloads_are(tmp_path):
    summary = summarize(make_run(tmp_path, grid(2, 1), workloads=("a", "b"), launches=4))
    assert heat_maps.axes_heat_map(summary, "a") is None
    assert standings(heat_maps.workload_heat_map(summary)) == [["baseline", "slower"]] * 2
