"""Implements the built-in stages, which decode an image and turn a YOLO output into boxes."""

from __future__ import annotations

import functools
from typing import Any

import cv2
import numpy as np

from .channel import Json, RunnerError
from .protocol import TensorShape

MIN_CONFIDENCE = 0.25
NMS_IOU_THRESHOLD = 0.45
PADDING = 114


def to_blob(tensor: TensorShape, keep_ratio: bool, encoded: Any) -> tuple[Any, Json]:
    """Returns the model's input for an encoded image, and the applied scale and offset."""
    image = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    if image is None:
        raise RunnerError("this environment's OpenCV cannot decode the input image.")
    height, width = tensor["shape"][2:]
    scale = [width / image.shape[1], height / image.shape[0]]
    if keep_ratio:
        scale = [min(scale)] * 2
    size = (round(image.shape[1] * scale[0]), round(image.shape[0] * scale[1]))
    left, top = (width - size[0]) // 2, (height - size[1]) // 2
    canvas = np.full((height, width, 3), PADDING, np.uint8)
    canvas[top : top + size[1], left : left + size[0]] = cv2.resize(image, size)
    blob = cv2.dnn.blobFromImage(canvas, 1 / 255, swapRB=True).astype(tensor["dtype"], copy=False)
    return blob, {"scale": scale, "offset": [left, top]}


def to_boxes(outputs: Json, context: Json | None) -> Any:
    """Returns rows of left, top, right, bottom, score and class, in the source image's pixels."""
    head = next(iter(outputs.values()))
    if head.ndim != 3 or min(head.shape[1:]) < 5:
        raise RunnerError(f"the yolo step needs an output like [1, 25200, 85], not {head.shape}.")
    rows = head[0].astype(np.float32, copy=False)
    if rows.shape[0] < rows.shape[1]:
        # YOLOv8 and later have a column for each candidate box, and no objectness score.
        rows = rows.T
        scores = rows[:, 4:]
    else:
        rows = rows[rows[:, 4] > MIN_CONFIDENCE]
        scores = rows[:, 5:] * rows[:, 4:5]
    confident = scores.max(axis=1) > MIN_CONFIDENCE
    rows, scores = rows[confident], scores[confident]
    best_scores, classes = scores.max(axis=1), scores.argmax(axis=1)
    corners = rows[:, :2] - rows[:, 2:4] / 2
    # Each class is moved far from the others, so that one NMS call suppresses only within classes.
    separated_boxes = np.hstack([corners + classes[:, None] * 8192.0, rows[:, 2:4]])
    selected = np.array(
        cv2.dnn.NMSBoxes(
            separated_boxes.tolist(), best_scores.tolist(), MIN_CONFIDENCE, NMS_IOU_THRESHOLD
        ),
        int,
    )
    boxes = np.hstack([corners, corners + rows[:, 2:4]])
    if isinstance(context, dict) and "scale" in context:
        boxes = (boxes - np.tile(context["offset"], 2)) / np.tile(context["scale"], 2)
    return np.column_stack([boxes, best_scores, classes])[selected.reshape(-1)]


PREPROCESSORS = {
    "yolo": lambda tensor: functools.partial(to_blob, tensor, True),
    "letterbox": lambda tensor: functools.partial(to_blob, tensor, True),
    "resize": lambda tensor: functools.partial(to_blob, tensor, False),
}
POSTPROCESSORS = {"yolo": lambda _: to_boxes}
