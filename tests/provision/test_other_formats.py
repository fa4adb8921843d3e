import json

import pytest

from matrix.errors import MatrixError


def graph_model(weights):
    node = {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": "DT_FLOAT"}}}
    return json.dumps(
        {"modelTopology": {"node": [node]}, "weightsManifest": [{"paths": [weights]}]}
    )


@pytest.mark.parametrize(
    ("engine", "name", "text", "said"),
    [
        ("openvino", "m.xml", "<net><layers>", "is cut short or is not OpenVINO IR"),
        ("openvino", "m.xml", "<html/>", "is cut short or is not OpenVINO IR"),
        ("tfjs", "m.json", "[]", "is not a TensorFlow.js graph model"),
        ("tfjs", "m.json", '{"modelTopology": {"model_config": {}}}', "tfjs_graph_model"),
        ("tfjs", "m.json", graph_model("w.bin"), "the weight file w.bin is missing"),
        ("tfjs", "m.json", graph_model("../w.bin"), "is outside the model's folder"),
    ],
)
def test_a_damaged_model(work, tmp_path, engine, name, text, said):
    (tmp_path / name).write_text(text)
    with pytest.raises(MatrixError, match=f"spec.yaml:2: model: .*{said}"):
        work(f"engine: {engine}", name)
