"""The settings that every estimator has."""

from typing import Any

from adm1opt.arguments import check_function, check_number
from adm1opt.inference.estimate import check_limit


def check_settings(estimator: Any) -> dict[str, Any]:
    """Return an estimator's `limit`, `max_misfit` and `progress` in their plain forms, or raise `InputError`."""
    limit = check_number(estimator.limit, "limit", infinite=True)
    check_limit(limit)
    return {
        "limit": limit,
        "max_misfit": check_number(estimator.max_misfit, "max_misfit", above=0, infinite=True),
        "progress": check_function(estimator.progress, "progress"),
    }
