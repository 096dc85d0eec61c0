"""Substrates from the library, from a file, or from a table in the plant file."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from adm1opt.core.weender import Weender
from adm1opt.files import shipped
from adm1opt.plant.documents import Number, check_names, checking, read_toml, read_xml, read_yaml

_READERS = {".toml": read_toml, ".yaml": read_yaml, ".yml": read_yaml, ".xml": read_xml}
_DEFAULTS = {field.name: field.default for field in fields(Weender)}
# PyADM1ODE's files may carry these, but the inlet does not depend on them.
_INFORMATION = ("name", "id", "description", "BGP", "BMP", "Temp", "MP_CH", "MP_PR", "MP_LI", "MP_AC")
_NUMBERS = TypeAdapter(dict[str, Number])


def resolve(entry: Any, folder: Path) -> str | Weender:
    """A feed's `substrate` in a form that needs no other file: a library name or an analysis."""
    if isinstance(entry, Weender):
        return entry
    if isinstance(entry, Mapping):
        return _analysis(entry)
    if not isinstance(entry, str | Path):
        raise ValueError(f"should be a library name, a file name or a table of figures, not {entry!r:.60}")
    if Path(entry).suffix:
        return read_substrate(folder / str(entry).replace("\\", "/"))
    check_names([entry], shipped("models", "substrates"), "substrate")
    return str(entry)


def analysis_of(substrate: str | Weender) -> Weender:
    return _analysis(shipped("models", "substrates")[substrate]) if isinstance(substrate, str) else substrate


def as_written(substrate: str | Weender) -> str | dict[str, float]:
    """The inverse of `resolve`."""
    if isinstance(substrate, str):
        return substrate
    return {name: value for name, value in vars(substrate).items() if value != _DEFAULTS[name]}


def read_substrate(path: Path) -> Weender:
    """The analysis in a YAML, TOML or XML file."""
    with checking(path):
        check_names([path.suffix.lower()], _READERS, "file type")
    figures = _READERS[path.suffix.lower()](path)
    with checking(path):
        return _analysis(figures)


def _analysis(figures: Mapping[str, Any]) -> Weender:
    check_names(figures, [*_DEFAULTS, *_INFORMATION], "key")
    if missing := [name for name, default in _DEFAULTS.items() if default is MISSING and name not in figures]:
        raise ValueError(f"the analysis lacks {', '.join(missing)}")
    return Weender(**_NUMBERS.validate_python({name: figures[name] for name in _DEFAULTS if name in figures}))
