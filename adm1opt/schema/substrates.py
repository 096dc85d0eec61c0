"""A feed's substrate, from the library, from a file, or from a table in the plant file."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field, TypeAdapter

from adm1opt.adm1da import feedstock
from adm1opt.adm1da.analyses import volatile_solids
from adm1opt.adm1da.feedstock import ORIGINAL_ADM1_STATES, Concentrations, Weender, with_methane_potential
from adm1opt.adm1da.species import TOTALS
from adm1opt.errors import check_names
from adm1opt.files import read_shipped
from adm1opt.schema.documents import (
    Number,
    Section,
    lower_keys,
    prefix_errors,
    read_toml,
    read_xml,
    read_yaml,
    respell,
    respell_keys,
)

Analysis = Weender | Concentrations

_READERS = {".toml": read_toml, ".yaml": read_yaml, ".yml": read_yaml, ".xml": read_xml}
_WEENDER_DEFAULTS = {field.name: field.default for field in fields(Weender)}
INLET_STATES = (*TOTALS, *ORIGINAL_ADM1_STATES)
# Files may carry these keys, as PyADM1ODE's do, but the inlet does not depend on them.
_IGNORED = ("name", "id", "description", "source", "BGP", "BMP", "Temp", "MP_CH", "MP_PR", "MP_LI", "MP_AC")
_NUMBERS = TypeAdapter(dict[str, Number])
_MAX_SLURRY_TS = 15.0  # percent of solids. By default a drier substrate is taken to be like silage


class Contents(NamedTuple):
    """What a cubic metre of fresh substrate holds.

    Attributes:
        inlet: the concentration of each liquid state.
        density, ash, volatile: its mass, its ash and its volatile solids, in kg.
    """

    inlet: Mapping[str, float]
    density: float
    ash: float
    volatile: float


class _MethanePotential(Section):
    """A substrate that is known only by its solids and its methane potential, and is otherwise `like` another."""

    TS_percent: Annotated[Number, Field(gt=0, le=100)]
    VS_percent_of_TS: Annotated[Number, Field(gt=1, le=100)]
    methane_L_per_kg_VS: Annotated[Number, Field(gt=2)]
    like: str | None = None

    def to_analysis(self) -> Weender:
        """Return the analysis of the substrate that it is like, adjusted to these figures."""
        like = self.like or ("cattle_manure" if self.TS_percent < _MAX_SLURRY_TS else "maize_silage_milk_ripeness")
        check_names([like], read_analyses(), "substrate")
        pattern = _parse_weender(read_library()[like])
        return with_methane_potential(
            pattern, 10 * self.TS_percent, self.VS_percent_of_TS / 100, self.methane_L_per_kg_VS
        )


def read_analyses() -> dict[str, Any]:
    """Return the figures of the library's substrates that have a Weender analysis, which are all but the additives."""
    return read_shipped("models", "substrates") | read_shipped("models", "typical_substrates")


def read_library() -> dict[str, Any]:
    """Return the figures of all substrates in the library, by name."""
    return read_analyses() | read_shipped("models", "additives")


def resolve(entry: Any, folder: Path) -> str | Analysis:
    """Return a feed's `substrate` key in a form that needs no other file: a library name or an analysis."""
    if isinstance(entry, Analysis):
        return entry
    if isinstance(entry, Mapping):
        return _parse_analysis(entry)
    if not isinstance(entry, str | Path):
        raise ValueError(f"should be a library name, a file name or a table of figures, not {entry!r:.60}")
    path = _find_file(entry, folder)
    return read_substrate(path) if path else respell(entry, read_library(), "substrate")


def to_entry(substrate: str | Analysis) -> str | dict[str, Any]:
    """Return a substrate as a plant file states it. This is the inverse of `resolve`."""
    if isinstance(substrate, str):
        return substrate
    table = {key.name: value for key in fields(substrate) if (value := getattr(substrate, key.name)) != key.default}
    if isinstance(substrate, Concentrations):
        table["adm1"] = dict(substrate.adm1)
    return table


def get_analysis(substrate: str | Analysis) -> Analysis:
    """Return a substrate's analysis, from the library if it is given by name."""
    return _parse_analysis(read_library()[substrate]) if isinstance(substrate, str) else substrate


def compute_contents(analysis: Analysis) -> Contents:
    """Compute what a cubic metre of a substrate holds."""
    if isinstance(analysis, Concentrations):
        return Contents(analysis.inlet, analysis.density, analysis.ash, volatile_solids(analysis.inlet))
    density = feedstock.density(analysis)
    solids = density * analysis.TS / 1000
    return Contents(feedstock.inlet(analysis), density, solids * analysis.fRA, solids * (1 - analysis.fRA))


def read_substrate(path: Path) -> Analysis:
    """Read the analysis in a YAML, TOML or XML file."""
    with prefix_errors(path):
        check_names([path.suffix.lower()], _READERS, "file type")
    figures = _READERS[path.suffix.lower()](path)
    with prefix_errors(path):
        return _parse_analysis(figures)


def list_files(plant_file: Path) -> list[Path]:
    """List the substrate files that a valid plant file names."""
    feeds = lower_keys(read_toml(plant_file))["feeds"].values()
    return [path for feed in feeds if (path := _find_file(lower_keys(feed)["substrate"], plant_file.parent))]


def _find_file(entry: Any, folder: Path) -> Path | None:
    """Return the file that a feed's `substrate` key names, if it names one."""
    return folder / str(entry).replace("\\", "/") if isinstance(entry, str | Path) and Path(entry).suffix else None


def _parse_analysis(figures: Mapping[str, Any]) -> Analysis:
    """Read concentrations, a methane potential or a Weender analysis, whichever the keys belong to."""
    keys = lower_keys(figures).keys()
    if keys & map(str.casefold, ["adm1", *INLET_STATES]):
        return _parse_concentrations(figures)
    if keys & map(str.casefold, _MethanePotential.model_fields):
        return _MethanePotential.model_validate({k: v for k, v in figures.items() if k not in _IGNORED}).to_analysis()
    if "vs" in keys:
        raise ValueError(
            "for a substrate by its methane potential, give TS_percent, VS_percent_of_TS, methane_L_per_kg_VS"
        )
    return _parse_weender(figures)


def _parse_concentrations(figures: Mapping[str, Any]) -> Concentrations:
    """Read the states, which may stand in a table `adm1` or beside the other keys."""
    figures = respell_keys(figures, ["adm1", "pH", "density", "ash", *INLET_STATES, *_IGNORED], "key")
    nested = figures.get("adm1", {})
    if not isinstance(nested, Mapping):
        raise ValueError("adm1: should be a table")
    states = _select(figures, *INLET_STATES) | respell_keys(nested, INLET_STATES, "state")
    others = _NUMBERS.validate_python(_select(figures, "pH", "density", "ash"))
    return Concentrations(tuple(_NUMBERS.validate_python(states).items()), **others)


def _parse_weender(figures: Mapping[str, Any]) -> Weender:
    figures = respell_keys(figures, [*_WEENDER_DEFAULTS, *_IGNORED], "key")
    if missing := [name for name, default in _WEENDER_DEFAULTS.items() if default is MISSING and name not in figures]:
        raise ValueError(f"the analysis lacks {', '.join(missing)}")
    return Weender(**_NUMBERS.validate_python(_select(figures, *_WEENDER_DEFAULTS)))


def _select(table: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: table[key] for key in keys if key in table}
