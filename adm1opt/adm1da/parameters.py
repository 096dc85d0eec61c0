"""The named parameters of ADM1da and their dependence on temperature."""

from adm1opt.dae.equations import Ops, Scalar, Values
from adm1opt.files import read_shipped

_TABLES = read_shipped("models", "adm1da")
_ENTRIES = {name: entry for table in _TABLES.values() for name, entry in table.items()}

DEFAULTS: dict[str, float] = {name: value for name, (value, _) in _ENTRIES.items()}
KINETICS: tuple[str, ...] = tuple(_TABLES["kinetics"])
KINETICS_STD = 0.25  # of their logarithms, from plant to plant

ZERO_CELSIUS = 273.15
T_BASE = 308.15


def at_temperature(values: Values, T: Scalar, ops: Ops) -> dict[str, Scalar]:
    """The parameters at `T` kelvin, from their values at 35 °C."""
    warmer = {theta: ops.exp(theta * (T - T_BASE)) for theta in dict.fromkeys(t for _, t in _ENTRIES.values())}
    return {name: values[name] * warmer[theta] if theta else values[name] for name, (_, theta) in _ENTRIES.items()}
