"""Substrates from the library, from a file, or from a table in the plant file."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter

from adm1opt.adm1da import feedstock as weender
from adm1opt.adm1da.analyses import volatile_solids
from adm1opt.adm1da.feedstock import ORIGINAL, Concentrations, Weender, with_potential
from adm1opt.adm1da.species import TOTALS
from adm1opt.errors import check_names
from adm1opt.files import read_shipped
from adm1opt.schema.documents import Number, Section, blame, read_toml, read_xml, read_yaml, respell_keys

Analysis = Weender | Concentrations

_READERS = {".toml": read_toml, ".yaml": read_yaml, ".yml": read_yaml, ".xml": read_xml}
_DEFAULTS = {field.name: field.default for field in fields(Weender)}
# Files may carry these, as PyADM1ODE's do, but the inlet does not depend on them.
_INFORMATION = ("name", "id", "description", "source", "BGP", "BMP", "Temp", "MP_CH", "MP_PR", "MP_LI", "MP_AC")
_NUMBERS = TypeAdapter(dict[str, Number])
_SLURRY_PERCENT = 15.0  # of solids, below which a substrate is taken to be like slurry, and above it like silage


class Contents(NamedTuple):
    """Of a cubic metre of fresh substrate: each liquid state, and its mass, ash and volatile solids in kg."""

    inlet: Mapping[str, float]
    density: float
    ash: float
    volatile: float


class _Potential(Section):
    TS_percent: Annotated[Number, Field(gt=0, le=100)]
    VS_percent_of_TS: Annotated[Number, Field(gt=1, le=100)]
    methane_L_per_kg_VS: Annotated[Number, Field(gt=2)]
    like: str | None = None


def analyses() -> dict[str, Any]:
    """The library's substrates that have a Weender analysis, which are all but the additives."""
    return read_shipped("models", "substrates") | read_shipped("models", "typical_substrates")


def library() -> dict[str, Any]:
    return analyses() | read_shipped("models", "additives")


def resolve(entry: Any, folder: Path) -> str | Analysis:
    """A feed's `substrate` in a form that needs no other file: a library name or an analysis."""
    if isinstance(entry, Analysis):
        return entry
    if isinstance(entry, Mapping):
        return _analysis(entry)
    if not isinstance(entry, str | Path):
        raise ValueError(f"should be a library name, a file name or a table of figures, not {entry!r:.60}")
    if path := _locate(entry, folder):
        return read_substrate(path)
    return next(iter(respell_keys({entry: None}, library(), "substrate")))


def list_files(plant_file: Path) -> list[Path]:
    """The substrate files that a valid plant file names."""

    def look_up(table: Mapping[str, Any], key: str) -> Any:
        return next(value for name, value in table.items() if name.strip().casefold() == key)

    entries = (look_up(feed, "substrate") for feed in look_up(read_toml(plant_file), "feeds").values())
    return [path for entry in entries if (path := _locate(entry, plant_file.parent))]


def _locate(entry: Any, folder: Path) -> Path | None:
    """The file that a feed's `substrate` names, if it names one."""
    return folder / str(entry).replace("\\", "/") if isinstance(entry, str | Path) and Path(entry).suffix else None


def analysis_of(substrate: str | Analysis) -> Analysis:
    return _analysis(library()[substrate]) if isinstance(substrate, str) else substrate


def contents_of(analysis: Analysis) -> Contents:
    if isinstance(analysis, Concentrations):
        return Contents(analysis.inlet, analysis.density, analysis.ash, volatile_solids(analysis.inlet))
    density = weender.density(analysis)
    solids = density * analysis.TS / 1000
    return Contents(weender.inlet(analysis), density, solids * analysis.fRA, solids * (1 - analysis.fRA))


def as_written(substrate: str | Analysis) -> str | dict[str, Any]:
    """The inverse of `resolve`."""
    if isinstance(substrate, str):
        return substrate
    written = {own.name: value for own in fields(substrate) if (value := getattr(substrate, own.name)) != own.default}
    return written | ({"adm1": dict(substrate.adm1)} if isinstance(substrate, Concentrations) else {})


def read_substrate(path: Path) -> Analysis:
    """The analysis in a YAML, TOML or XML file."""
    with blame(path):
        check_names([path.suffix.lower()], _READERS, "file type")
    figures = _READERS[path.suffix.lower()](path)
    with blame(path):
        return _analysis(figures)


def _analysis(figures: Mapping[str, Any]) -> Analysis:
    """Its kind follows from its keys."""
    keys, states = {str(key).strip().casefold() for key in figures}, (*TOTALS, *ORIGINAL)
    if keys & {"adm1", *map(str.casefold, states)}:
        figures = respell_keys(figures, ["adm1", "pH", "density", "ash", *states, *_INFORMATION], "key")
        if not isinstance(nested := figures.get("adm1", {}), Mapping):
            raise ValueError("adm1: should be a table")
        given = {name: figures[name] for name in states if name in figures} | respell_keys(nested, states, "state")
        rest = _NUMBERS.validate_python({name: figures[name] for name in ("pH", "density", "ash") if name in figures})
        return Concentrations(tuple(_NUMBERS.validate_python(given).items()), **rest)
    if keys & set(map(str.casefold, _Potential.model_fields)):
        own = _Potential.model_validate({key: figures[key] for key in figures if key not in _INFORMATION})
        like = own.like or ("cattle_manure" if own.TS_percent < _SLURRY_PERCENT else "maize_silage_milk_ripeness")
        check_names([like], analyses(), "substrate")
        model = Weender(**{key: value for key, value in library()[like].items() if key in _DEFAULTS})
        return with_potential(model, 10 * own.TS_percent, own.VS_percent_of_TS / 100, own.methane_L_per_kg_VS)
    if "vs" in keys:
        raise ValueError("for a substrate by its methane potential, give " + ", ".join([*_Potential.model_fields][:3]))
    figures = respell_keys(figures, [*_DEFAULTS, *_INFORMATION], "key")
    if missing := [name for name, default in _DEFAULTS.items() if default is MISSING and name not in figures]:
        raise ValueError(f"the analysis lacks {', '.join(missing)}")
    return Weender(**_NUMBERS.validate_python({name: figures[name] for name in _DEFAULTS if name in figures}))
