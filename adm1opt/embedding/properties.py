"""An IDAES property package for substrates and digestate: a flow, ADM1da's liquid states, and ash."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pyomo.environ as pyo
from idaes.core import (
    Component,
    EnergyBalanceType,
    LiquidPhase,
    MaterialBalanceType,
    MaterialFlowBasis,
    PhysicalParameterBlock,
    StateBlock,
    StateBlockData,
    declare_process_block_class,
)
from idaes.core.util.initialization import fix_state_vars, revert_state_vars

from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import LIQUID
from adm1opt.arguments import check_mapping
from adm1opt.errors import InputError, check_names

COMPONENTS = (*LIQUID, "ash")
FLOW_UNIT = pyo.units.m**3 / pyo.units.day
_WATER = "H2O"  # It stands for the volume, which IDAES's own units would otherwise not balance.
_MOLAR = [name for name in LIQUID if QUANTITIES[name].unit == "kmol/m3"]

if TYPE_CHECKING:  # IDAES's decorator makes these.
    SlurryProperties: Any
    SlurryState: Any


def declare_public_block(name: str) -> Callable[[Any], Any]:
    """Return IDAES's decorator that makes the class `name` from its data class, here with that class's docstring."""
    return lambda data_class: declare_process_block_class(name, doc=data_class.__doc__)(data_class)


@declare_public_block("SlurryProperties")
class SlurryPropertiesData(PhysicalParameterBlock):
    """The IDAES property package of the streams between a `FeedUnit`, a `DigesterUnit` and IDAES's own units.

    A stream has `flow_vol` in m³/d, and ADM1da's 37 liquid states and the ash as `conc_mass_comp` in kg/m³ and
    `conc_mol_comp` in kmol/m³. Organic states count kilograms of COD. It has no temperature or pressure, so a `Mixer`
    or `Separator` must do without energy and momentum balances.
    """

    def build(self) -> None:
        """Add the liquid phase and the components. IDAES calls this."""
        super().build()
        self._state_block_class = SlurryState
        self.Liq = LiquidPhase()
        for name in (*COMPONENTS, _WATER):
            self.add_component(name, Component())

    @classmethod
    def define_metadata(cls, metadata: Any) -> None:
        """Tell IDAES the properties and the base units."""
        metadata.add_properties({name: {"method": None} for name in ("flow_vol", "conc_mass_comp", "conc_mol_comp")})
        units = pyo.units
        metadata.add_default_units(
            {"time": units.day, "length": units.m, "mass": units.kg, "amount": units.kmol, "temperature": units.K}
        )


def _check_state_args(state_args: dict[str, Any], variables: dict[str, Any]) -> None:
    """Refuse a misspelt name, which IDAES would ignore, and a missing index, which would leave variables fixed."""
    check_names(state_args, variables, "variable in state_args")
    for name, given in state_args.items():
        if variables[name].is_indexed():
            values = check_mapping(given, f"{name} in state_args")
            if missing := [index for index in variables[name] if index not in values]:
                raise InputError(f"{name} in state_args lacks {missing[0]}")


class _SlurryStates(StateBlock):
    """The states of one stream at all times."""

    def initialize(self, state_args: Any = None, hold_state: bool = False, **ignored: Any) -> Any:
        """Give the free variables the values in `state_args`. There is nothing to solve."""
        if state_args is not None:
            _check_state_args(check_mapping(state_args, "state_args"), next(iter(self.values())).define_state_vars())
        flags = fix_state_vars(self, state_args)
        return flags if hold_state else self.release_state(flags)

    def release_state(self, flags: Any, **ignored: Any) -> None:
        """Free the variables that `initialize` has held."""
        revert_state_vars(self, flags)

    def fix_initialization_states(self) -> None:
        """Fix all the variables, for IDAES's newer interface."""
        fix_state_vars(self)


@declare_process_block_class("SlurryState", block_class=_SlurryStates)
class SlurryStateData(StateBlockData):
    """A stream at one time. All its methods but `concentration` are those that IDAES asks of a state block."""

    def build(self) -> None:
        super().build()
        self.flow_vol = pyo.Var(initialize=1.0, units=FLOW_UNIT)
        by_mass = [name for name in COMPONENTS if name not in _MOLAR]
        self.conc_mass_comp = pyo.Var(by_mass, initialize=1.0, units=pyo.units.kg / pyo.units.m**3)
        self.conc_mol_comp = pyo.Var(_MOLAR, initialize=0.01, units=pyo.units.kmol / pyo.units.m**3)

    def concentration(self, name: str) -> Any:
        """Return a component's concentration, by mass or by amount."""
        if name == _WATER:
            return 1000 * pyo.units.kg / pyo.units.m**3
        return (self.conc_mol_comp if name in _MOLAR else self.conc_mass_comp)[name]

    def define_state_vars(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("flow_vol", "conc_mass_comp", "conc_mol_comp")}

    def get_material_flow_terms(self, phase: str, name: str) -> Any:
        return self.flow_vol * self.concentration(name)

    def get_material_density_terms(self, phase: str, name: str) -> Any:
        return self.concentration(name)

    def get_material_flow_basis(self) -> Any:
        return MaterialFlowBasis.other

    def default_material_balance_type(self) -> Any:
        return MaterialBalanceType.componentPhase

    def default_energy_balance_type(self) -> Any:
        return EnergyBalanceType.none
