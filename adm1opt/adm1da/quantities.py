"""Everything that a sensor can measure, with what the plant file, the checks of a log and twins know about it."""

import math
from collections.abc import Callable
from typing import NamedTuple

from adm1opt.adm1da.species import ACIDS, DISSOLVED, GAS_FLOWS, IN_COD, LIQUID, ORGANIC, PRESSURES, STRONG_IONS
from adm1opt.dae.equations import Ops, Scalar, Values
from adm1opt.dae.names import get_local_name

Range = tuple[float, float]

# The spellings of some substances in a unit, as patterns.
NITROGEN = "(?:NH4-)?N"
OXYGEN = "COD|CSB|O[2₂]"
SOLIDS = "o?T[SMR]|VS|DM"


class Quantity(NamedTuple):
    """A state or an output of the digester. All figures are in its `unit`.

    Attributes:
        unit: the model's unit. Organic states count kilograms of COD.
        formula: gives it from the other outputs, in plain arithmetic. It is then an output only of a plant that has a
            sensor for it, so other plants' stored files stay valid. Without one, the equations give it.
        error: the `std` and `rel_std` of a sensor whose file states none.
        substance: for an analysis, the spellings in a unit of the substance that it is stated as, and the kg of that
            in a kmol (for alkalinity, in a keq). With these it can be given per mole and per mass.
        possible: readings outside this range are faults. For a gas flow it is in liquid volumes a day.
        usual: the range of the medians that working digesters have, from which a draft guesses a column's unit.
        least_level: a sensor whose typical reading is below this has a wrong unit.
        never_zero: whether a reading of zero is a fault.
        logarithmic: whether estimators hold it as a logarithm.
        shows_acids: whether it tells a healthy digester from an acidified one.
        wet_chemistry: whether a laboratory analyses it, so that twins sample it only daily.
    """

    unit: str
    formula: Callable[[Values, Ops], Scalar] | None = None
    error: tuple[float, float] = (0.0, 0.1)
    substance: tuple[str, float] | None = None
    possible: Range = (0, 1000)
    usual: Range | None = None
    least_level: float = -math.inf
    never_zero: bool = False
    logarithmic: bool = False
    shows_acids: bool = False
    wet_chemistry: bool = False


_FIVE_PERCENT = (0.0, 0.05)
_GAS_SHARE = Quantity("%", error=(1.0, 0.0), possible=(0, 100), least_level=1.0, never_zero=True)
_SOLIDS = Quantity("%", error=_FIVE_PERCENT, possible=(0, 60), never_zero=True)
_ANALYSIS = Quantity("kg/m3", error=_FIVE_PERCENT, never_zero=True, wet_chemistry=True)
_RATIO = Quantity("", possible=(0, 900), usual=(0.005, 3), wet_chemistry=True)
_ACETIC = ("HAc(?:[- ]?eq|äq)?|Ac|CH3COOH", 60.0)
_ACID = Quantity("kg/m3", possible=(0, 100), usual=(0, 40), logarithmic=True, shows_acids=True, wet_chemistry=True)
_COD = _ANALYSIS._replace(substance=(OXYGEN, 32.0), possible=(0, 600), logarithmic=True)
_SAMPLED = tuple(name for name in ORGANIC if name not in ("S_h2", "S_ch4"))  # The gases escape from a sample.

QUANTITIES = {
    **{name: Quantity("kg/m3" if name in IN_COD else "kmol/m3", logarithmic=True) for name in LIQUID},
    **dict.fromkeys(("S_ac", "S_pro"), Quantity("kg/m3", logarithmic=True, shows_acids=True)),
    **dict.fromkeys(STRONG_IONS, Quantity("kmol/m3", possible=(-10, 10))),
    **dict.fromkeys(PRESSURES, Quantity("bar", logarithmic=True)),
    **dict.fromkeys(GAS_FLOWS, Quantity("m3/d", error=_FIVE_PERCENT, possible=(0, 30))),
    "pH": Quantity("", error=(0.05, 0.0), possible=(3, 11), usual=(5.5, 9), least_level=3.0, never_zero=True),
    "TS": _SOLIDS._replace(usual=(0.3, 25), least_level=0.2),
    "VFA": _ACID._replace(substance=_ACETIC),
    "TAC": _ANALYSIS._replace(substance=("CaCO[3₃]", 50.0), possible=(-60, 100), usual=(0.5, 40), least_level=0.1),
    "FOS_TAC": _RATIO._replace(logarithmic=True, shows_acids=True),
    "VS": _SOLIDS._replace(usual=(0.2, 20), least_level=0.15),
    "CH4": _GAS_SHARE._replace(usual=(25, 85)),
    "CO2": _GAS_SHARE._replace(usual=(10, 70)),
    "acetate": _ACID._replace(substance=_ACETIC),
    "propionate": _ACID._replace(substance=("HPr", 74.0)),
    "NH4_N": _ANALYSIS._replace(substance=(NITROGEN, 14.0), possible=(0, 30), usual=(0.05, 12), least_level=0.01),
    "FOS": _ACID._replace(substance=_ACETIC, never_zero=True, logarithmic=False, shows_acids=False),
    "FOS_TAC_titrated": _RATIO._replace(never_zero=True),
    "store_level": Quantity("%", error=(2.0, 0.0), possible=(-10, 120), usual=(5, 98), least_level=1.5),
    "butyrate": _ACID._replace(
        formula=lambda outputs, ops: 88 / ACIDS["S_bu"] * outputs["S_bu"],
        substance=("HBu", 88.0),
        usual=(0, 3),
        shows_acids=False,
    ),
    "COD": _COD._replace(formula=lambda outputs, ops: sum(outputs[name] for name in _SAMPLED)),
    "SCOD": _COD._replace(formula=lambda outputs, ops: sum(outputs[name] for name in _SAMPLED if name in DISSOLVED)),
    "VS_reduction": Quantity(
        "%",
        formula=lambda outputs, ops: 100 * (1 - 10 * outputs["VS"] / outputs["VS_fed"]),
        error=(3.0, 0.0),
        possible=(-100, 100),
        usual=(15, 95),
        least_level=1.0,
        never_zero=True,
        wet_chemistry=True,
    ),
}
# The units of those outputs of a whole plant that no sensor names.
_OTHER_UNITS = {
    **dict.fromkeys(("overflow", "Q_engines", "Q_flared", "Q_vented", "Q_ch4_residual"), "m³/d"),
    **dict.fromkeys(("store_content", "store_CH4", "store_CO2", "store_H2"), "%"),
    **{"V_liquid": "m³", "store_temperature_c": "°C"},
}


def get_unit(name: str) -> str:
    """Return the unit of a state or output as it is printed, or "" if it has none."""
    name = get_local_name(name)
    if name in IN_COD:
        return "kg COD/m³"
    return QUANTITIES[name].unit.replace("m3", "m³") if name in QUANTITIES else _OTHER_UNITS.get(name, "")
