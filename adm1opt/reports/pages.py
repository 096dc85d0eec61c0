"""From a template and its content to a page on which all text stays text."""

import base64
import io
from functools import cache
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from adm1opt.adm1da.species import get_plain_name


def render(template: str, **content: Any) -> str:
    return _environment().get_template(template).render(**content)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("adm1opt.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"image": _image, "number": _number, "meaning": get_plain_name}
    return environment


def _image(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _number(value: Any, form: str = "") -> str:
    """By default to three digits. Nothing is a dash."""
    if pd.isna(value):
        return "–"
    text = format(value, form or (",.0f" if 100 <= abs(value) < np.inf else ".3g"))
    return text.lstrip("-+") if not text.strip("-+0.%") else text.replace("-", "−", text.startswith("-"))
