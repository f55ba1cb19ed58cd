"""The HTML templates, in which every value is escaped."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from densefit.formatting import format_count, format_number

_ENVIRONMENT = Environment(
    loader=PackageLoader("densefit.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(format_number=format_number, format_count=format_count)


def render_template(name: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(name).render(values)
