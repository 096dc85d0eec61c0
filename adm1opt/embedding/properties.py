"""An IDAES property package for substrates and digestate: a flow, ADM1da's liquid states, and ash."""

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

from adm1opt.adm1da.species import LIQUID, UNITS
from adm1opt.arguments import check_mapping
from adm1opt.errors import InputError, check_names

COMPONENTS = (*LIQUID, "ash")
FLOW = pyo.units.m**3 / pyo.units.day
_WATER = "H2O"  # stands for the volume, which IDAES's own units would otherwise not balance
_MOLAR = [name for name in LIQUID if UNITS[name] == "kmol/m3"]

if TYPE_CHECKING:  # IDAES's decorator makes these
    SlurryProperties: Any
    SlurryState: Any


@declare_process_block_class("SlurryProperties")
class SlurryPropertiesData(PhysicalParameterBlock):
    """It has no temperature or pressure, so a `Mixer` or `Separator` must do without energy and momentum balances."""

    def build(self) -> None:
        super().build()
        self._state_block_class = SlurryState
        self.Liq = LiquidPhase()
        for name in (*COMPONENTS, _WATER):
            self.add_component(name, Component())

    @classmethod
    def define_metadata(cls, metadata: Any) -> None:
        metadata.add_properties({name: {"method": None} for name in ("flow_vol", "conc_mass_comp", "conc_mol_comp")})
        units = pyo.units
        metadata.add_default_units(
            {"time": units.day, "length": units.m, "mass": units.kg, "amount": units.kmol, "temperature": units.K}
        )


def _check_state_args(state_args: dict[str, Any], variables: dict[str, Any]) -> None:
    """IDAES would pass over a misspelt name, and would leave variables fixed if it stopped at a missing one."""
    check_names(state_args, variables, "variable in state_args")
    for name, given in state_args.items():
        if variables[name].is_indexed():
            values = check_mapping(given, f"{name} in state_args")
            if missing := [index for index in variables[name] if index not in values]:
                raise InputError(f"{name} in state_args lacks {missing[0]}")


class _SlurryStates(StateBlock):
    def initialize(self, state_args: Any = None, hold_state: bool = False, **ignored: Any) -> Any:
        """There is nothing to solve."""
        if state_args is not None:
            _check_state_args(check_mapping(state_args, "state_args"), next(iter(self.values())).define_state_vars())
        flags = fix_state_vars(self, state_args)
        return flags if hold_state else self.release_state(flags)

    def release_state(self, flags: Any, **ignored: Any) -> None:
        revert_state_vars(self, flags)

    def fix_initialization_states(self) -> None:
        fix_state_vars(self)


@declare_process_block_class("SlurryState", block_class=_SlurryStates)
class SlurryStateData(StateBlockData):
    """Organic states count kilograms of COD."""

    def build(self) -> None:
        super().build()
        self.flow_vol = pyo.Var(initialize=1.0, units=FLOW)
        by_mass = [name for name in COMPONENTS if name not in _MOLAR]
        self.conc_mass_comp = pyo.Var(by_mass, initialize=1.0, units=pyo.units.kg / pyo.units.m**3)
        self.conc_mol_comp = pyo.Var(_MOLAR, initialize=0.01, units=pyo.units.kmol / pyo.units.m**3)

    def concentration(self, name: str) -> Any:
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
