"""A template and plain records, made into one self-contained page.

Every value is escaped as it enters a template, so nothing from the data is ever markup.
"""

import math
from functools import cache
from typing import TYPE_CHECKING, Any

from streamsel.data.printing import printable
from streamsel.data.storage import PathLike, atomic

if TYPE_CHECKING:
    import jinja2


def render(template: str, **records: Any) -> str:
    """Fill in a template of this folder. A page extends base.html and imports parts.html."""
    return _templates().get_template(template).render(**records)


def write_page(path: PathLike, template: str, **records: Any) -> None:
    text = render(template, **records)
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def number(value: float | None, digits: int = 4) -> str:
    """`digits` significant digits, with a true minus sign, and no exponent for everyday sizes."""
    if value is None or math.isnan(value):
        return "–"
    text = f"{value + 0.0:.{digits}g}"
    if 1000 <= abs(float(text)) < 1e9:
        text = f"{value:,.{max(0, digits - len(str(int(abs(value)))))}f}"
        text = text.rstrip("0").rstrip(".") if "." in text else text
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("-", "−")


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("streamsel.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = number
    return templates


def _visible(value: Any) -> Any:
    """Control characters are spelt out: one in a name could reverse the figures beside it."""
    if not isinstance(value, str) or hasattr(value, "__html__") or value.isprintable():
        return value
    return printable(value, kept="\u00a0\u200c\u200d\u3000")  # Some scripts are written with these.
