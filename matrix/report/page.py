"""The report as one HTML file that needs no network."""

import base64
import hashlib
from importlib import resources
from typing import Any

import numpy as np
from markupsafe import Markup
from pydantic_core import to_json

from matrix.compare.summary import Comparison
from matrix.metrics import METRICS
from matrix.report import heat, view, words
from matrix.report.method import method
from matrix.report.run_details import RunDetails
from matrix.report.system import system_table
from matrix.report.text import numeric_columns, printable
from matrix.templating import render

_SCRIPTS = ("charts.js", "layers.js", "page.js")


def _asset(name: str) -> str:
    return resources.files("matrix.templates").joinpath("report", name).read_text("utf-8")


def _layer_columns(comparison: Comparison, texts: dict[str, int]) -> dict[str, list[Any]]:
    """By column, with each name stored once: fifty environments share the same layers."""
    layers = comparison.layers
    labels = {
        "name": [layer.name for layer in layers],
        "op": [layer.op for layer in layers],
        "beforeOn": [layer.baseline_provider or "" for layer in layers],
        "afterOn": [layer.candidate_provider or "" for layer in layers],
    }
    figures = {
        "before": [layer.baseline_ms for layer in layers],
        "after": [layer.candidate_ms for layer in layers],
        "low": [layer.low_ms for layer in layers],
        "high": [layer.high_ms for layer in layers],
        "share": [layer.share for layer in layers],
    }
    return {
        **{key: [texts.setdefault(v, len(texts)) for v in row] for key, row in labels.items()},
        **{key: np.array(row, float).round(6).tolist() for key, row in figures.items()},
    }


def _chart_data(report: view.Report, details: RunDetails) -> Markup:
    texts: dict[str, int] = {}
    comparisons = [
        {
            **item.model_dump(include={"workload", "candidate", "verdict", "ratio", "low", "high"}),
            "words": words.verdict_words(item),
            "layers": _layer_columns(item, texts),
        }
        for item in report.comparisons
    ]
    data = {
        "baseline": report.summary.baseline,
        "metric": METRICS[report.summary.metric].title,
        "tolerance": report.summary.tolerance,
        "workloads": [
            {"name": item.name, "timings": list(map(vars, details.timings.get(item.name, [])))}
            for item in report.workloads
        ],
        "comparisons": comparisons,
        "texts": list(map(printable, texts)),
    }
    return Markup(to_json(data, inf_nan_mode="null").decode().replace("<", "\\u003c"))


def _allowed(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def render_html(report: view.Report, details: RunDetails) -> str:
    # Plotly draws in the browser, so a run pays only for copying its script.
    plotly = resources.files("plotly").joinpath("package_data", "plotly.min.js").read_text("utf-8")
    scripts = [plotly, "\n".join(map(_asset, _SCRIPTS))]
    summary = report.summary
    return render(
        "report/page.html.j2",
        words=words,
        view=view,
        numeric_columns=numeric_columns,
        report=report,
        details=details,
        heat=heat,
        method=method(summary, details),
        systems=[system_table([item], details.facts) for item in summary.environments],
        style=Markup(_asset("page.css")),
        data=_chart_data(report, details),
        scripts=list(map(Markup, scripts)),
        allowed=Markup(" ".join(map(_allowed, scripts))),
    )
