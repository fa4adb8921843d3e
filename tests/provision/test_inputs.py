from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from onnx import helper, numpy_helper

from matrix.errors import MatrixError
from matrix.launch.connection import LaunchTarget
from matrix.provision.builds.base import BuildResult
from matrix.work.model import ModelWork
from matrix.workload.work_files import WorkFilesBuilder
from runner.tensors import read_feeds

IMAGE = ("FLOAT", ["batch", 3, "height", "width"])
TOKENS = ("INT64", ["batch", "sequence"])


@pytest.fixture
def feeds(work):
    """The tensors as the runner reads them."""
    return lambda inputs="random": read_feeds(
        work(f"inputs: {inputs}").streams[0].inputs.files.path
    )


@pytest.fixture
def files(tmp_path):
    (tmp_path / "photos").mkdir()
    for name, height in (("b.PNG", 100), ("a.png", 64)):
        red = np.full((height, 32, 3), (0, 0, 255), np.uint8)
        cv2.imencode(".png", red)[1].tofile(tmp_path / "photos" / name)
    for name in ("photos/notes.txt", "photos/._a.png", "broken.npy", "broken.jpg"):
        (tmp_path / name).write_text("text")
    np.save(tmp_path / "a.npy", np.array([[1, 2, 300]]))
    np.save(tmp_path / "real.npy", np.ones((1, 3)))
    np.savez(tmp_path / "both.npz", mask=[[1, 0]], ids=[[7, 8]])


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((name, name.lower()) for name in ("FLOAT16", "DOUBLE", "INT8", "UINT8", "INT64", "BOOL")),
        *(("FLOAT", "float32"), ("BFLOAT16", "float32"), ("STRING", "str")),
    ],
)
def test_dtypes(save_model, feeds, kind, dtype):
    save_model(x=(kind, [2, 3]), scalar=(kind, []))
    (feed,) = feeds()
    assert [(a.shape, a.dtype.type) for a in feed.values()] == [
        (shape, np.dtype(dtype).type) for shape in ((2, 3), ())
    ]


@pytest.mark.parametrize(
    ("tensor", "inputs", "shapes"),
    [
        (IMAGE, "random", [(1, 3, 224, 224)]),
        (("FLOAT", [None, None, None, 3]), "random", [(1, 224, 224, 3)]),
        (TOKENS, "random", [(1, 128)]),
        (IMAGE, "{batch: 2, width: 8}", [(2, 3, 224, 8)]),
        (IMAGE, "1x3x8x8", [(1, 3, 8, 8)]),
        (IMAGE, "[[1, 3, 8, 8], {x: [1, 3, 4, 4]}]", [(1, 3, 8, 8), (1, 3, 4, 4)]),
        (("FLOAT", None), "[2, 5]", [(2, 5)]),
        (IMAGE, "photos", [(1, 3, 64, 32), (1, 3, 96, 32)]),
        (IMAGE, "{x: photos, height: 8}", [(1, 3, 8, 32), (1, 3, 8, 32)]),
        (("UINT8", [2, 8, 8, 1]), "photos/a.png", [(2, 8, 8, 1)]),
    ],
)
def test_shapes(save_model, files, feeds, tensor, inputs, shapes):
    save_model(x=tensor)
    assert [feed["x"].shape for feed in feeds(inputs)] == shapes


@pytest.mark.parametrize(
    ("inputs", "ids", "mask"),
    [
        ("a.npy", [[1, 2, 300]], [[1, 1, 1]]),
        ("both.npz", [[7, 8]], [[1, 0]]),
        ("{ids: {fill: zeros, shape: [1, 2]}}", [[0, 0]], [[1, 0]]),
        ("{ids: {range: [5, 5]}, mask: [1, 1]}", [[5]], [[1]]),
    ],
)
def test_values_and_shared_dimensions(save_model, files, feeds, inputs, ids, mask):
    save_model(ids=TOKENS, mask=TOKENS)
    assert {k: v.tolist() for k, v in feeds(inputs)[0].items()} == {"ids": ids, "mask": mask}


def test_indexes_stay_inside_their_table(save_model, feeds):
    table = numpy_helper.from_array(np.ones((4, 2), np.float32), "table")
    save_model([helper.make_node("Gather", ["table", "ids"], ["y"])], [table], ids=TOKENS)
    assert set(feeds()[0]["ids"].flat) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("inputs", "pixel"),
    [("photos/a.png", [1, 0, 0]), ("{file: photos/a.png, range: [-1, 1]}", [1, -1, -1])],
)
def test_an_image_becomes_scaled_rgb(save_model, files, feeds, inputs, pixel):
    save_model(x=IMAGE)
    assert feeds(inputs)[0]["x"][0, :, 0, 0].tolist() == pixel


def test_a_preprocessing_stage_gets_the_files_bytes(save_model, files, work, tmp_path):
    save_model(x=IMAGE)
    (feed,) = read_feeds(work("stages: yolo\ninputs: photos/a.png").streams[0].inputs.files.path)
    assert feed["encoded"].tobytes() == (tmp_path / "photos/a.png").read_bytes()


def test_the_seed_decides_the_values(save_model, work):
    save_model(x=("FLOAT", [8]))
    first, again, other = (work(seed=seed).streams[0].inputs.files.digest for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("inputs", "untested"), [("random", ("batch", "sequence")), ("[1x2, 1x3]", ())]
)
def test_dimensions_tested_at_one_size_are_listed(save_model, work, inputs, untested):
    save_model(x=TOKENS)
    assert work(f"inputs: {inputs}").streams[0].inputs.untested_dimensions == untested


@pytest.mark.parametrize(
    ("tensor", "inputs", "words"),
    [
        (IMAGE, "{image: zeros}", "no input 'image'. Did you mean 'images'?"),
        (IMAGE, "{hieght: 8}", "Did you mean 'height'?"),
        (IMAGE, "{images: 8}", "shape as a list"),
        (IMAGE, "[1, 4, 8, 8]", "takes [batch, 3, height, width], not [1, 4, 8, 8]"),
        (IMAGE, "[1, 3, 99999, 99999]", "limit of 536,870,912"),
        (IMAGE, "{file: photos/a.png, shape: [1, 3, 99999, 99999]}", "limit of"),
        (IMAGE, "{file: photos/a.png, shape: [1, 3, 0, 8]}", "no room"),
        (IMAGE, "broken.jpg", "is not an image"),
        (IMAGE, "broken.npy", "is damaged"),
        (TOKENS, "photos/a.png", "needs four dimensions"),
        (TOKENS, "real.npy", "is float64; 'images' takes int64"),
        (TOKENS, "both.npz", "has no array 'images'"),
        (("INT8", [1, 3]), "a.npy", "1 to 300 do not fit"),
        (("UINT8", [1]), "{range: [0, 1000]}", "do not fit"),
        (("FLOAT", None), "random", "gives no shape"),
    ],
)
def test_faults(save_model, files, feeds, tensor, inputs, words):
    save_model(images=tensor)
    with pytest.raises(MatrixError, match=r"spec\.yaml:1: inputs: ") as caught:
        feeds(inputs)
    assert words in str(caught.value)


@pytest.mark.parametrize("inputs", ["1x3x640x640", "{x: [1, 3, 640, 640]}", "{h: 640, w: 640}"])
def test_a_stage_preprocesses_to_the_shape_that_was_given(save_model, load, inputs):
    save_model(x=("FLOAT", [1, 3, "h", "w"]))
    [environment] = load(f"stages: yolo\ninputs: {inputs}", "m.onnx").environments
    target = LaunchTarget(environment, BuildResult(()), WorkFilesBuilder(0).make(environment))
    [job] = ModelWork.jobs(target, SimpleNamespace(path_of=str), None)
    assert tuple(job["stages"]["input"]["shape"]) == (1, 3, 640, 640)
    assert target.work_files.streams[0].inputs.descriptions == ("an encoded image",)
