"""The parameters of ADM1da, from `models/adm1da.toml`, and their dependence on temperature."""

from adm1opt.dae.equations import Ops, Scalar, Values
from adm1opt.files import read_shipped

_TABLES = read_shipped("models", "adm1da")
_THETA = {name: theta for table in _TABLES.values() for name, (_, theta) in table.items()}  # per kelvin

DEFAULTS: dict[str, float] = {name: value for table in _TABLES.values() for name, (value, _) in table.items()}
KINETICS: tuple[str, ...] = tuple(_TABLES["kinetics"])
KINETICS_STD = 0.25  # of their logarithms, from plant to plant

ZERO_CELSIUS = 273.15
T_BASE = 308.15  # 35 °C, at which the parameters are stated


def correct_for_temperature(values: Values, T: Scalar, ops: Ops) -> dict[str, Scalar]:
    """Return the parameters at `T`: their `values` at 35 °C, each times exp(θ·(T − 35 °C))."""
    factors = {theta: ops.exp(theta * (T - T_BASE)) for theta in set(_THETA.values())}
    return {name: values[name] * factors[theta] if theta else values[name] for name, theta in _THETA.items()}
