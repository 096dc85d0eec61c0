"""A user's own model with learned terms, and what training makes of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np
import pandas as pd
import pyomo.environ as pyo
from pyomo.common.errors import PyomoException

from adm1opt.arguments import (
    check_array,
    check_count,
    check_distinct,
    check_function,
    check_items,
    check_mapping,
    check_number,
)
from adm1opt.dae.backends import casadi_ops, pyomo_ops
from adm1opt.dae.equations import Dae, Equations, Ops, Values
from adm1opt.dae.terms import Term
from adm1opt.errors import InputError, check_names, suggest_name
from adm1opt.estimators.collocation.bounds import Bounds, check_bounds
from adm1opt.hybrid.batches import Batch, Solved
from adm1opt.hybrid.learning import Learning
from adm1opt.hybrid.prediction import predicted
from adm1opt.hybrid.training import check_misfit, check_training, train
from adm1opt.runtime import single_threaded

_SMOOTH, _STAYS = 0.01, 0.005


@dataclass(frozen=True, eq=False)
class Hybrid:
    """A DAE in which some quantities are `learned`.

    Attributes:
        equations: from all quantities by name, and `Ops`, to `Equations`; or just to each state's rate. It gives one
            residual for each of the `algebraics`, under any name.
        inputs: known quantities, which each batch gives.
        bounds: (low, high) of any state, algebraic variable, term or output, with None for an open side.
    """

    equations: Callable[[Values, Ops], Equations | Values]
    states: Sequence[str]
    learned: Mapping[str, Term] = field(default_factory=dict)
    algebraics: Sequence[str] = ()
    inputs: Sequence[str] = ()
    bounds: Bounds = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_function(self.equations, "equations")
        vars(self).update(
            {key: check_items(getattr(self, key), key, str) for key in ("states", "algebraics", "inputs")}
        )
        vars(self)["learned"] = check_mapping(self.learned, "learned")
        vars(self)["bounds"] = check_bounds(self.bounds)
        names = [*self.states, *self.algebraics, *self.inputs, *self.learned]
        check_distinct(names, "the states, algebraics, inputs and learned terms")
        outputs = self._traced(names)
        check_names(self.bounds, outputs, "quantity in bounds")
        for name, term in self.learned.items():
            if not isinstance(term, Term):
                raise InputError(f"the learned {name} should be a term, such as ao.Network(['S'])")
            check_names(term.inputs, outputs, f"input of {name}")
            terms = ca.vertcat(*(outputs[own] for own in self.learned))
            for own in (own for own in term.inputs if ca.depends_on(ca.SX(outputs[own]), terms)):
                raise InputError(f"{name} cannot take {own} as an input, since that depends on a learned term")

    @cached_property
    def dae(self) -> Dae:
        """Its outputs include its variables and inputs."""

        def equations(v: Values, ops: Ops) -> Equations:
            found = self.equations(v, ops)
            rates, residuals, outputs = found if isinstance(found, Equations) else Equations({**found})
            if set(rates) != set(self.states) or len(residuals) != len(self.algebraics):
                raise InputError(
                    f"the equations should give the rates of {', '.join(self.states)} and {len(self.algebraics)} "
                    f"residuals, but give those of {', '.join(rates)} and {len(residuals)}"
                )
            shown = {name: v[name] for name in (*self.states, *self.algebraics, *self.inputs)}
            return Equations(rates, dict(zip(self.algebraics, residuals.values(), strict=True)), {**outputs, **shown})

        guesses = dict.fromkeys(self.algebraics, 1.0)
        return Dae(tuple(self.states), (*self.inputs, *self.learned), equations, guesses)

    def fit(
        self,
        batches: Batch | list[Batch] | tuple[Batch, ...],
        noise: Mapping[str, float],
        *,
        method: str = "simultaneous",
        elements: int = 60,
        max_misfit: float = 3.0,
        seed: int = 0,
    ) -> "HybridFit":
        """Train the terms. Those that have weights go on from them.

        Args:
            noise: the standard deviation of each quantity that was read.
            method: "simultaneous", or "sequential", which does not hold the bounds.
            elements: the fewest in a batch. There is also an edge at each row.
            max_misfit: `SolverError` is raised if the readings are missed by more standard deviations, RMS.
        """
        check_training(method, max_misfit, seed)
        elements = check_count(elements, "elements", least=1)
        if not self.learned:
            raise InputError("this model has no learned term to train")
        if not isinstance(noise, Mapping):
            raise InputError('noise should give a standard deviation for each quantity, as in {"S": 0.5}')
        batches = [self.checked(own, noise) for own in (batches if isinstance(batches, list | tuple) else [batches])]
        if not any(own.table.filter(list(noise)).notna().any(axis=None) for own in batches):
            raise InputError("the batches have no reading")
        with single_threaded():
            terms, solved, statistics = self._trained(batches, noise, method, elements, seed)
        check_misfit(statistics, max_misfit)
        tables = [batch.rows(*own) for batch, own in zip(batches, solved, strict=True)]
        return HybridFit(terms, tables, statistics, replace(self, learned=terms))

    def _trained(
        self, batches: list[Batch], noise: Mapping[str, float], method: str, elements: int, seed: int
    ) -> tuple[Mapping[str, Term], list[Solved], dict[str, Any]]:
        """A term would learn to make up for a coarse mesh. So that is halved until it is fine, or the terms stay."""
        model, solved = self, list[Any]([None] * len(batches))
        while True:
            cases = [batch.case(model, noise, elements, own) for batch, own in zip(batches, solved, strict=True)]
            terms, courses, statistics = train(cases, model.learned, self.bounds, method, seed)
            stayed = solved[0] and all(
                np.linalg.norm(term(own) - model.learned[name](own)) <= _STAYS * np.linalg.norm(term(own))
                for name, term in terms.items()
                for own in courses
            )
            model, solved = replace(self, learned=terms), list(map(Solved, cases, courses))
            if method == "sequential" or stayed or max(own.roughness for own in solved) < _SMOOTH:
                return terms, solved, statistics | {"elements": sum(len(case.mesh) for case in cases)}

    def predict(self, start: Mapping[str, float], times: Any, inputs: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Every quantity at `times`, from the states at the first of them. Each input is a number, or one a time.

        Bounds hold. `NAME_slack` is how far a term had to leave what was learned for that.
        """
        start = check_mapping(start, "start")
        times = check_array(times, "times")
        if missing := [name for name in self.states if name not in start]:
            raise InputError(f"the start lacks {missing[0]}")
        for name in (name for name, term in self.learned.items() if not term.weights):
            raise InputError(f"{name} has not been trained")
        known = {name: start[name] for name in self.algebraics if name in start}
        try:
            table = pd.DataFrame(dict(inputs or {}), times)
        except ValueError as error:
            raise InputError("each input should be a number, or have a value for each time") from error
        with single_threaded():
            first = {name: start[name] for name in self.states}
            return predicted(self, self.checked(Batch(table, first, guess=known), {}))

    def checked(self, batch: Batch, noise: Mapping[str, float]) -> Batch:
        if not isinstance(batch, Batch):
            raise InputError(f"expected an ao.Batch, not {type(batch).__name__}")
        outputs = self._traced([*self.dae.variables, *self.dae.inputs])
        check_names([*batch.table, *noise], outputs, "quantity")
        check_names(batch.start, self.states, "state")
        check_names(batch.guess, self.dae.variables, "variable")
        check_names(batch.inputs, self.inputs, "input")
        for name, (low, high) in self.bounds.items():
            if name in batch.start and np.clip(batch.start[name], low, high) != batch.start[name]:
                raise InputError(f"the start's {name}, {batch.start[name]:g}, is outside its bounds")
        for name in [*noise, *(str(name) for name in batch.table if name not in self.inputs)]:
            if not check_number(noise.get(name, 0), f"noise of {name}") > 0:
                raise InputError(f"noise should give a standard deviation above 0 for {name}")
        return batch

    def _traced(self, names: Sequence[str]) -> dict[str, Any]:
        """Every quantity as a CasADi symbol."""
        v = {name: ca.SX.sym(name) for name in names}
        plain = pyo.Var(names)
        plain.construct()
        try:
            self.dae.equations(dict(plain.items()), pyomo_ops())  # which takes less than CasADi does
            outputs = self.dae.equations(v, casadi_ops()).outputs
        except KeyError as error:
            raise InputError(
                f"the equations use {error}, which is not named: {suggest_name(str(error.args[0]), names)}"
            ) from None
        except (PyomoException, TypeError) as error:
            raise InputError(
                "the equations should give each state's rate by name, in arithmetic with ops.exp, ops.log, ops.tanh "
                f"and ops.ramp, and without math, NumPy, max or if: {str(error).strip().splitlines()[0]:.100}"
            ) from error
        return {**outputs, **v}


@dataclass(frozen=True, eq=False)
class HybridFit(Learning):
    """`model` has the trained terms."""

    model: Hybrid = field(repr=False)

    def predict(self, start: Mapping[str, float], times: Any, inputs: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """As `Hybrid.predict`."""
        return self.model.predict(start, times, inputs)
