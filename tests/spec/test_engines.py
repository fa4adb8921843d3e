import pytest


@pytest.mark.parametrize(
    ("text", "engine"),
    [
        ("openvino: 2025.4", "openvino"),
        ("onnxruntime-web: 1.20.1", "onnxruntime-web"),
        ("openvino: latest\nopencv: 4.10", "openvino"),
        ("onnxruntime: latest\nopencv: 4.10", "onnxruntime"),
    ],
)
def test_a_version_implies_its_engine(settings, text, engine):
    assert settings(text).engine == engine


@pytest.mark.parametrize(
    ("text", "model", "said"),
    [
        ("engine: tfjs", "builtin:stem", "2: model: tfjs cannot read an ONNX model"),
        ("engine: opencv", "m.xml", "2: model: opencv cannot read OpenVINO IR"),
        ("engine: openvino", "m.json", "cannot read a TensorFlow.js model"),
        ("engine: tfjs\ndevice: webgpu", "m.json", "2: device: tfjs has no device 'webgpu'"),
        ("engine: tfjs\nthreads: 2", "m.json", "2: threads: tfjs has one thread on cpu"),
        (
            "engine: tfjs\noptions.simd: off",
            "m.json",
            "2: options.simd: this option needs device: wasm",
        ),
        (
            "engine: tfjs\nprecision: int8",
            "m.json",
            "2: precision: only an ONNX model can be quantised",
        ),
        (
            "engine: onnxruntime-web\nstreams: 2",
            "builtin:stem",
            "2: streams: onnxruntime-web runs in a browser",
        ),
        ("engine: onnxruntime-web\npace: 30fps", "builtin:stem", "runs in a browser, without pace"),
        (
            "onnxruntime-web: ../elsewhere",
            "builtin:stem",
            "1: onnxruntime-web: '../elsewhere' is not a version",
        ),
        ("engine: openvino\ndevice: cuda", "builtin:stem", "OpenVINO has no device 'cuda'"),
        (
            "engine: openvino\ndevice: gpu\nthreads: 2",
            "builtin:stem",
            "3: threads: OpenVINO has no thread count",
        ),
        (
            "engine: openvino\noptions.performance_hint: latncy",
            "builtin:stem",
            "Did you mean 'latency'?",
        ),
        (
            "engine: openvino\noptions.graph_optimization_level: off",
            "builtin:stem",
            "Use one of: basic, all",
        ),
        ("engine: openvino\nprecision: int8", "m.xml", "only an ONNX model can be quantised"),
        ("openvino: {flags: {A: 1}}", "builtin:stem", "unknown key 'openvino.flags'"),
        ("precision: {type: int8, method: static}", "builtin:stem", "static needs typical inputs"),
        (
            "precision: int8\ncommand: ls",
            "builtin:stem",
            "1: precision: your own command decides this",
        ),
        (
            "device: tidl\ncompile: tidlcompilation",
            "builtin:stem",
            "2: compile: no option reads the artifacts",
        ),
        ("device: tidl\noptions.folder: '{artifacts}'", "builtin:stem", "needs `compile`"),
        ("engine: opencv\ncompile: cpu", "builtin:stem", "opencv has no compiled artifacts"),
        ("device: tidl\nartifacts: m.xml", "builtin:stem", "is not a folder with files"),
        ("devices: /dev/../etc", "builtin:stem", "is not a device node"),
        ("launcher: venv\ndevices: /dev/dri", "builtin:stem", "2: devices: this needs Docker"),
    ],
)
def test_what_an_engine_cannot_honour_is_refused(refusal, text, model, said):
    assert said in refusal(text, {"m.xml": "", "m.json": ""}, model=model)


def test_calibration_can_be_shared_by_an_axis_of_precisions(load):
    spec = load("precision.calibration: random\nmatrix: {precision: [fp32, int8]}")
    assert [e.settings.precision.label for e in spec.environments] == ["fp32", "int8 static"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("device: cdua", "Did you mean 'cuda'?"),
        ("device: trt", "Did you mean 'tensorrt'?"),
        ("device: cuda\ngpus: none", "needs a GPU"),
        ("metric: gpu_memory", "uses no GPU"),
        ("io_binding: on", "put it under 'options:'"),
    ],
)
def test_slips_about_gpus_are_refused(refusal, text, said):
    assert said in refusal(text)


@pytest.mark.parametrize("device", ["tidl", "CUDAExecutionProvider", "NvTensorRTRTX", "dml", "qnn"])
def test_any_other_provider_is_taken(settings, device):
    assert settings(f"device: {device}").device == device


def test_a_command_is_not_held_to_an_engines_devices(settings):
    assert settings("command: ./infer\ndevice: gpu").device == "gpu"
