"""Fills the templates of pages, model cards and LaTeX tables."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from ..core.tables import latex_text
from .axis import clock, ticks


def render(template: str, **values: Any) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=select_autoescape(["html.jinja"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["latex"] = latex_text
    templates.filters["clock"] = clock
    templates.globals["ticks"] = ticks
    return templates.get_template(template).render(values)
