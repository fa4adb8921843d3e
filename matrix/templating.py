"""Renders the Jinja templates in templates/.

Only HTML templates escape their values. Callers must quote the values for other templates.
"""

import functools
import json
from typing import Any

import jinja2


def _python_literal(value: object) -> str:
    if isinstance(value, jinja2.Undefined):
        raise jinja2.UndefinedError("a template used a value that does not exist")
    return repr(value)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("matrix.templates", ""),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    templates.filters["json"] = json.dumps
    templates.filters["python"] = _python_literal
    return templates


def render(template: str, /, **values: Any) -> str:
    return _templates().get_template(template).render(values)
