"""A feed's logged composition: the parts of its analysis that a log may give anew, for each sample or each dose."""

from adm1opt.adm1da.feedstock import AMMONIA, SHARES_OF_SOLIDS, Concentrations
from adm1opt.adm1da.quantities import NITROGEN, OXYGEN, SOLIDS
from adm1opt.adm1da.species import ORGANIC, TOTALS
from adm1opt.schema import units
from adm1opt.schema.columns import MIN_REL_STD
from adm1opt.schema.conditions import Condition, ConditionSection
from adm1opt.schema.documents import RelativeError
from adm1opt.schema.substrates import INLET_STATES, Analysis

COMPONENTS = (*SHARES_OF_SOLIDS, AMMONIA, *INLET_STATES)
_LEAST_VOLATILE = 0.05  # A lower share of volatile solids stands for no sample.
_MAX_COD = 3000.0  # In kg/m³, which is that of pure fat.
_MAX_AMMONIA = 100.0  # In kg N/m³.
_MAX_IONS = 50.0  # In kmol/m³.


class Component(ConditionSection):
    """An entry of a feed's `composition`. By default a share is in percent, and all else in the model's unit."""

    unit: str | None = None
    rel_std: RelativeError = 0.05

    def to_condition(self, name: str, analysis: Analysis, density: float) -> Condition:
        """Return one of the `COMPONENTS` in the terms of `inlet`, for a substrate with a `density` in kg/m³."""
        if name not in analysis.components:
            if name == "S_an" and isinstance(analysis, Concentrations):
                raise ValueError("the substrate states its pH, which settles the anions; leave out one of them")
            if isinstance(analysis, Concentrations):
                raise ValueError("a share of the solids needs a substrate with an analysis, not concentrations")
            raise ValueError("a state needs a substrate that is given as concentrations, as in { adm1 = { ... } }")
        # The kinds of unit that it may be logged in, the default first, and what one of each is in those terms.
        if name in SHARES_OF_SOLIDS:
            sizes, substance = {"%": 0.01}, SOLIDS
            limits = _LEAST_VOLATILE if name == "VS" else 0.0, 1.0
        elif name == AMMONIA:
            sizes, substance = {"kg/m3": 1.0, "kmol/m3": 14.0, "%": density / 100}, NITROGEN
            limits = 0.0, _MAX_AMMONIA
        elif name in TOTALS and name not in ORGANIC:
            sizes, substance = {"kmol/m3": 1.0}, "[CN]"
            limits = -_MAX_IONS if name == "S_an" else 0.0, _MAX_IONS
        else:
            sizes, substance = {"kg/m3": 1.0, "%": density / 100}, OXYGEN
            limits = 0.0, _MAX_COD
        unit = next(iter(sizes)) if self.unit is None else units.strip_substance(self.unit, substance)
        if (gain := units.find_size(unit, sizes)) is None:
            raise ValueError(f"unit {self.unit!r} does not suit it; the default is {next(iter(sizes))}")
        source = self._to_column(unit, rel_std=max(self.rel_std, MIN_REL_STD))
        return Condition(source, self.stamp, self.rel_std, gain, 0.0, analysis.components[name], limits)
