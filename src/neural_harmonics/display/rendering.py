"""Filling in the HTML templates."""

from pathlib import Path

import jinja2

from neural_harmonics.files import write_bytes

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(path: Path, template: str, **values: object) -> None:
    write_bytes(path, render(template, **values))


def render(template: str, **values: object) -> bytes:
    return _TEMPLATES.get_template(template).render(**values).encode(errors="replace")
