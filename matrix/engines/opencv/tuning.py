"""Tells `matrix tune` how to set OpenCV's thread count, and how to reuse its networks."""

from matrix.engines.tuning import (
    REUSE,
    THREADS,
    ModelValues,
    RuntimeTuning,
    once_per_thread_lines,
)


class OpenCVTuning(RuntimeTuning):
    title = "OpenCV"
    pool = "opencv"
    thread_arguments = {"setNumThreads": 0}

    def owns(self, model: ModelValues) -> bool:
        return model.keys() >= {"simd", "threads"} or "opencv.simd" in model

    def read_back(self, model: ModelValues, name: str) -> str | None:
        return model.get("threads", model.get("threads.runtime")) if name == THREADS else None

    def thread_variables(self, facts: dict[str, str]) -> tuple[str, ...]:
        return ("OPENCV_FOR_THREADS_NUM",)

    def startup_lines(self, options: dict[str, str]) -> list[str]:
        lines = ["import cv2"]
        if REUSE in options:
            lines += once_per_thread_lines("cv2.dnn", ("readNet", "readNetFromONNX"), False)
        if THREADS in options:
            lines += [
                f"cv2.setNumThreads({options[THREADS]})",
                "cv2.setNumThreads = lambda count: None  # Later calls must not change the count.",
            ]
        return lines
