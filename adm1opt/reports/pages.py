"""Render a page from a template. All text is escaped, and every figure is embedded."""

import base64
import io
import re
from functools import cache
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from adm1opt.adm1da.species import STATES_BY_BLOCK, get_plain_name
from adm1opt.provenance import read_provenance


def render(template: str, **content: Any) -> str:
    """Fill in a template, which is named by its path within the package. It also gets `blocks` and `provenance`."""
    return (
        _get_environment().get_template(template).render(content, blocks=STATES_BY_BLOCK, provenance=read_provenance())
    )


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("adm1opt", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"image": _encode_image, "number": format_number, "plain_name": get_plain_name}
    return environment


def _encode_image(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=130, metadata={"Software": None})
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def format_number(value: Any, form: str = "") -> str:
    """Format a number, by default to three digits. Zero has no sign, and a missing value is a dash."""
    if pd.isna(value):
        return "–"
    text = format(value, form or (",.0f" if 100 <= abs(value) < np.inf else ".3g"))
    return re.sub("^-", "−", text) if text.strip("-+0.%") else text.lstrip("-+")
