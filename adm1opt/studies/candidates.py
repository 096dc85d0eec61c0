"""A study's candidates: estimators with their settings, and the baselines."""

import hashlib
import re
from dataclasses import fields
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

from pydantic import TypeAdapter

from adm1opt.errors import check_names
from adm1opt.estimators.registry import METHODS, ONLINE, get_estimator_class
from adm1opt.schema.documents import prefix_errors
from adm1opt.schema.units import parse_duration
from adm1opt.studies.baselines import BASELINES

# Settings that could run code, that the study itself gives, or that act only beside a plant.
_WITHHELD = ("initialiser", "constraints", "limit", "max_seconds", "options", "progress", "solver", "tell")


class Candidate(NamedTuple):
    """`settings` tell it from any other. A baseline has no `estimator`."""

    method: str
    settings: dict[str, Any]
    estimator: Any = None

    @property
    def kind(self) -> str:
        return "baseline" if self.estimator is None else "causal" if self.method in ONLINE else "whole record"


def candidates_of(tables: dict[str, dict[str, Any]], limit: float, folder: Path) -> dict[str, Candidate]:
    """By name, the baselines last."""
    found = {}
    for name, table in tables.items():
        with prefix_errors(f"candidates.{name}"):
            if name in BASELINES or not re.match(r"[^\s=+\-@]", name):
                raise ValueError("a name cannot be a baseline's, be blank, or begin like a spreadsheet formula")
            found[name] = _candidate(name, dict(table), limit, folder)
    return found | {name: Candidate(name, {}) for name in BASELINES}


def _candidate(name: str, table: dict[str, Any], limit: float, folder: Path) -> Candidate:
    check_names([method := str(table.pop("method", name)).strip().lower()], METHODS, "method")
    estimator: Any = get_estimator_class(method)
    given = {}
    check_names(table, [own.name for own in fields(estimator) if own.name not in _WITHHELD], f"setting of {method}")
    for key, value in table.items():
        with prefix_errors(key):
            if key == "network":
                given[key] = estimator.load(path := folder / str(value)).network
                table[key] = hashlib.sha256(path.read_bytes()).hexdigest()
            elif timedelta in get_args(hint := get_type_hints(estimator)[key]):
                given[key] = parse_duration(value)
            else:
                given[key] = TypeAdapter(hint).validate_python(value)
    return Candidate(method, table, estimator(**given, limit=limit))
