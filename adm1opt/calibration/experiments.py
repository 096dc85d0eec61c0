"""A plant under a logged feed, as a function of some of its values that is evaluated for many of them at once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from adm1opt.adm1da.forms import EQUILIBRIUM
from adm1opt.arguments import check_array, check_choice, check_distinct, check_items, check_type
from adm1opt.arrays import Array, Bool, Float
from adm1opt.digester.model import find_pH, hold_store, with_fills
from adm1opt.digester.simulate import find_first_feed, iterate_outputs, prepare_simulation
from adm1opt.digester.steady_state import settle
from adm1opt.digester.unknowns import build_estimation_model
from adm1opt.errors import InputError, SolverError, check_names
from adm1opt.inference.layout import apply_log, undo_log
from adm1opt.inference.model import Model, Parameters
from adm1opt.integrate.integrator import Variables, get_rtol
from adm1opt.logs.log import Log
from adm1opt.plant.plant import Plant
from adm1opt.runtime import single_threaded

Ranges = Iterable[str] | Mapping[str, tuple[float, float]] | None
Courses = Float[Array, "runs days outputs"]

# Each reduces some courses to one number for each run and output, given the days.
_SUMMARIES: dict[str, Callable[[Courses, Float[Array, "days"]], Float[Array, "runs outputs"]]] = {
    "mean": lambda courses, days: np.trapezoid(courses, days, axis=1) / days[-1] if days[-1] else courses[:, 0],
    "min": lambda courses, days: courses.min(axis=1),
    "max": lambda courses, days: courses.max(axis=1),
    "last": lambda courses, days: courses[:, -1],
}
_SIGMAS = 1.96  # A value's default range is the central 95% of its prior.
_BATCH = 128  # The runs that are simulated together.


@dataclass(frozen=True)
class Experiment:
    """The simulations of a sensitivity study.

    Attributes:
        model: the plant's model. Its parameters are the values that vary.
        bounds: the lowest and the highest of each.
        start: the variables at the first row, under the plant file's values.
        is_settled: whether each run first finds its own steady state from there.
    """

    plant: Plant
    log: Log
    model: Model
    bounds: Float[Array, "2 parameters"]
    start: Variables
    is_settled: bool
    outputs: tuple[str, ...]
    summary: str

    @classmethod
    def prepare(
        cls,
        plant: Plant,
        log: Log,
        outputs: str | Iterable[str],
        parameters: Ranges,
        summary: str,
        initial: Mapping[str, float] | pd.Series | None,
    ) -> Self:
        """Check the arguments of `morris` or `sobol`, and find the first state."""
        check_type(plant, "plant", Plant)
        check_type(log, "log, which plant.read_log gives,", Log)
        check_choice(summary, "summary", _SUMMARIES)
        wanted = check_items([outputs] if isinstance(outputs, str) else outputs, "outputs", str)
        listed = plant.listed_unknowns if parameters is None else parameters
        listed = check_items([listed] if isinstance(listed, str) else list(listed), "parameters", str)
        plant = plant.updated(estimate={"parameters": listed, "upsets": False})
        names = plant.estimate.parameters or ()
        if not (wanted and names):
            raise InputError("a sensitivity study needs at least one output and one parameter")
        if unread := [name for name in names if name.rpartition(".")[2] in ("gain", "offset")]:
            if parameters is not None:
                raise InputError(f"{unread[0]} is a sensor's calibration, which changes nothing in the digester")
            names = tuple(name for name in names if name not in unread)
        priors = {p.name: p for p in build_estimation_model(plant, log.readings).parameters}
        model, start = prepare_simulation(plant, log, initial, EQUILIBRIUM, tuple(priors[name] for name in names))
        check_distinct(wanted, "outputs")
        check_names(wanted, model.output_names, "output")
        bounds = model.draw_parameters(np.outer([-_SIGMAS, _SIGMAS], np.ones(len(names))))
        for name, ends in parameters.items() if isinstance(parameters, Mapping) else ():
            check_names([name], names, "parameter")
            low, high = bounds[:, names.index(name)] = check_array(ends, f"the range of {name}", (2,))
            if not low < high:
                raise InputError(f"the range of {name} should go from a lower value to a higher one")
            for value in (low, high):
                plant.with_values({name: value})  # This refuses a value that no plant can have.
        return cls(plant, log, model, bounds, start, initial is None and not plant.prior.inoculum, wanted, summary)

    def run(self, shares: Float[Array, "runs parameters"]) -> Float[Array, "runs outputs"]:
        """Return the summary of each output, for values that lie at these shares of their ranges.

        Raises:
            SolverError: if a run fails, since no index can be worked out without it.
        """
        values = self._spread(shares)
        with single_threaded():
            found = np.vstack([self._simulate(values[i : i + _BATCH]) for i in range(0, len(values), _BATCH)])
        if (failed := ~np.isfinite(found).all(axis=1)).any():
            raise SolverError(
                f"{self.log.source}: {failed.sum():,} of {len(found):,} runs cannot be simulated; narrow the ranges"
            )
        return found

    @cached_property
    def _held(self) -> Model:
        return hold_store(self.model)

    @property
    def _is_positive(self) -> Bool[Array, "parameters"]:
        return np.array([parameter.positive for parameter in self.model.parameters])

    def _spread(self, shares: Float[Array, "runs parameters"]) -> Parameters:
        low, high = apply_log(self.bounds, self._is_positive)
        return undo_log(low + shares * (high - low), self._is_positive)

    def _simulate(self, values: Parameters) -> Float[Array, "runs outputs"]:
        model, log = self.model, self.log
        y = np.repeat(self.start, len(values), axis=0)
        if self.is_settled:
            flows = find_first_feed(self.plant, log)
            y = find_pH(model, y, self._held.inputs(flows[None], values))
            fills = {name: tank.initial_fill for name, tank in self.plant.all_tanks.items()}
            y = with_fills(model, settle(self._held, y, flows, values), fills)
        y = find_pH(model, y, model.inputs(log.feed.values[:1], values))
        columns = [model.output_names.index(name) for name in self.outputs]
        parts = iterate_outputs(model, y, values, log.feed, log.days, get_rtol("simulation"))
        return _SUMMARIES[self.summary](np.hstack([part[..., columns] for part in parts]), log.days)
