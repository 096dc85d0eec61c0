"""A user's own model with learned terms: its checks, its training and its predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

import casadi as ca
import numpy as np
import pandas as pd
import pyomo.environ as pyo
from pyomo.common.errors import PyomoException

from adm1opt.arguments import (
    Settings,
    check_array,
    check_count,
    check_distinct,
    check_function,
    check_items,
    check_mapping,
    check_number,
    setting,
)
from adm1opt.dae.backends import casadi_ops, pyomo_ops
from adm1opt.dae.equations import Dae, Equations, Ops, Values
from adm1opt.dae.terms import Term
from adm1opt.errors import InputError, SolverError, check_names, suggest_name
from adm1opt.estimators.collocation.bounds import Bounds, check_bounds
from adm1opt.hybrid.batches import MAX_ELEMENTS, Batch, SolvedBatch, discretise_batch
from adm1opt.hybrid.simultaneous import JointProgram
from adm1opt.hybrid.training import TermTrainer, TrainingResult
from adm1opt.runtime import single_threaded

# In training, the elements are halved until either their error, as a share of each state's range, or the change in the
# terms, as a share of them, is below its limit.
_MAX_MESH_ERROR = 0.01
_MAX_TERM_CHANGE = 0.005
# A prediction starts with so many elements. They are halved until that changes no state by more than this share.
_FIRST_ELEMENTS = 50
_MAX_STATE_CHANGE = 2e-3
_HORIZONS = (0.02, 0.06, 0.15, 0.3, 0.5, 0.75, 1.0)  # The first prediction grows through these shares of the time.


@dataclass(frozen=True, eq=False)
class Hybrid(Settings):
    """A DAE of index 1 or 2 in which some quantities are learned. Time and all quantities may have any unit.

    Attributes:
        equations: a function of all quantities by name, and of `ops`, that returns each state's rate by name. It may
            also return `Equations`, with outputs and with one residual under any name for each of the `algebraics`.
        states: the names of the differential variables.
        learned: the term that gives each unknown quantity.
        algebraics: the names of the algebraic variables.
        inputs: the names of the known quantities, which each batch gives.
        bounds: the (low, high) of any state, algebraic variable, term or output, with None for an open side.

    Raises:
        InputError: if the equations do not fit the names or are not plain arithmetic, or a term depends on a term.

    Example:
        >>> def tank(v, ops):
        ...     return {"c": v["feed"] - v["k"] * v["c"]}
        >>> model = ao.Hybrid(tank, ["c"], {"k": ao.Formula.constant(1)}, inputs=["feed"])
        >>> times = np.linspace(0, 5, 11)
        >>> batch = ao.Batch(pd.DataFrame({"c": 0.4 + 2.6 * np.exp(-times / 2)}, times), inputs={"feed": 0.2})
        >>> print(model.fit(batch, noise={"c": 0.01}).terms["k"])
        0.5
    """

    equations: Callable[[Values, Ops], Equations | Values] = setting(MISSING, check_function)
    states: Sequence[str] = setting(MISSING, check_items, kind=str)
    learned: Mapping[str, Term] = setting({}, check_mapping)
    algebraics: Sequence[str] = setting((), check_items, kind=str)
    inputs: Sequence[str] = setting((), check_items, kind=str)
    bounds: Bounds = setting({}, check_bounds)

    def __post_init__(self) -> None:
        super().__post_init__()
        symbols = self._symbols
        check_names(self.bounds, symbols, "quantity in bounds")
        learned = ca.vcat([symbols[name] for name in self.learned])
        for name, term in self.learned.items():
            if not isinstance(term, Term):
                raise InputError(f"the learned {name} should be a term, such as ao.Network(['S'])")
            check_names(term.inputs, symbols, f"input of {name}")
            if circular := [key for key in term.inputs if ca.depends_on(ca.SX(symbols[key]), learned)]:
                raise InputError(f"{name} cannot take {circular[0]} as an input, since that depends on a learned term")

    @cached_property
    def dae(self) -> Dae:
        """The model as a `Dae`. The terms are among its inputs, and its variables and known inputs are also outputs."""

        def equations(v: Values, ops: Ops) -> Equations:
            result = self.equations(v, ops)
            rates, residuals, outputs = result if isinstance(result, Equations) else Equations({**result})
            if set(rates) != set(self.states) or len(residuals) != len(self.algebraics):
                raise InputError(
                    f"the equations should give the rates of {', '.join(self.states)} and {len(self.algebraics)} "
                    f"residuals, but give those of {', '.join(rates)} and {len(residuals)}"
                )
            named = {name: v[name] for name in (*self.states, *self.algebraics, *self.inputs)}
            return Equations(rates, dict(zip(self.algebraics, residuals.values(), strict=True)), {**outputs, **named})

        return Dae(tuple(self.states), (*self.inputs, *self.learned), equations, dict.fromkeys(self.algebraics, 1.0))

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
            batches: one or more runs.
            noise: the standard deviation of each quantity that was read, in its unit.
            method: "simultaneous" solves for the weights and the states in one IPOPT problem. "sequential" integrates
                the model and differentiates through that. It takes index 1 only, and does not hold the bounds.
            elements: the least number of finite elements in a batch. There is also an edge at each row.
            max_misfit: the most standard deviations by which the trained model may miss the readings, RMS.
            seed: the seed of the first weights.

        Returns:
            The trained terms and model, and the fitted quantities of each batch.

        Raises:
            InputError: if a batch or the noise does not fit the model, or there is nothing to train.
            SolverError: if training fails, or the trained model misses the readings.
        """
        trainer = TermTrainer(method, max_misfit, seed)
        elements = check_count(elements, "elements", least=1)
        if not self.learned:
            raise InputError("this model has no learned term to train")
        if not isinstance(noise, Mapping):
            raise InputError('noise should give a standard deviation for each quantity, as in {"S": 0.5}')
        batches = batches if isinstance(batches, list | tuple) else [batches]
        for batch in batches:
            self.check_batch(batch, noise)
        if not any(batch.table.filter(list(noise)).notna().any(axis=None) for batch in batches):
            raise InputError("the batches have no reading")

        # A term would learn to make up for a coarse mesh, so training is repeated on ever finer ones.
        terms = self.learned
        solved: list[SolvedBatch] = []
        with single_threaded():
            while True:
                problems = [
                    discretise_batch(batch, self.dae, terms, self.bounds, noise, elements, coarser)
                    for batch, coarser in zip_longest(batches, solved)
                ]
                before = terms
                terms, solutions, statistics = trainer.train(problems, before, self.bounds)
                settled = solved and all(_is_close(terms[n], before[n], s) for n in terms for s in solutions)
                solved = list(map(SolvedBatch, batches, problems, solutions))
                if method == "sequential" or settled or max(part.mesh_error for part in solved) < _MAX_MESH_ERROR:
                    break
        trainer.check_misfit(statistics["misfit"])
        statistics["elements"] = sum(len(problem.mesh) for problem in problems)
        return HybridFit(terms, [part.table for part in solved], statistics, replace(self, learned=terms))

    def predict(self, start: Mapping[str, float], times: Any, inputs: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Simulate the trained model. Where a bound would break, a term gives way as little and as late as it can.

        Args:
            start: every state at the first of the times. An algebraic variable in it is taken as a guess.
            times: two or more times that increase.
            inputs: for each input a number, or the value that holds from each of the times on.

        Returns:
            Every quantity by time. `NAME_slack` is a term's value less what was learned.

        Raises:
            InputError: if a term is not trained, or the start is incomplete or breaks a bound or an equation.
            SolverError: if IPOPT fails, or no mesh is fine enough.
        """
        start = check_mapping(start, "start")
        times = check_array(times, "times")
        if missing := [name for name in self.states if name not in start]:
            raise InputError(f"the start lacks {missing[0]}")
        if untrained := [name for name, term in self.learned.items() if not term.weights]:
            raise InputError(f"{untrained[0]} has not been trained")
        try:
            table = pd.DataFrame(dict(inputs or {}), times)
        except ValueError as error:
            raise InputError("each input should be a number, or have a value for each time") from error
        guess = {name: start[name] for name in self.algebraics if name in start}
        batch = Batch(table, {name: start[name] for name in self.states}, guess=guess)
        self.check_batch(batch, {})
        with single_threaded():
            table = self._simulate(batch)
        return table.assign(**{f"{name}_slack": table[name] - term(table) for name, term in self.learned.items()})

    def check_batch(self, batch: Batch, noise: Mapping[str, float]) -> None:
        """Raise `InputError` unless a batch fits this model, and `noise` covers what it has read."""
        if not isinstance(batch, Batch):
            raise InputError(f"expected an ao.Batch, not {type(batch).__name__}")
        check_names([*batch.table, *noise], self._symbols, "quantity")
        check_names(batch.start, self.states, "state")
        check_names(batch.guess, self.dae.variables, "variable")
        check_names(batch.inputs, self.inputs, "input")
        for name, value in batch.start.items():
            if np.clip(value, *self.bounds.get(name, (None, None))) != value:
                raise InputError(f"the start's {name}, {value:g}, is outside its bounds")
        for name in [*noise, *(name for name in batch.table.columns if name not in self.inputs)]:
            if not check_number(noise.get(name, 0), f"noise of {name}") > 0:
                raise InputError(f"noise should give a standard deviation above 0 for {name}")

    def _simulate(self, batch: Batch) -> pd.DataFrame:
        """Solve a batch without readings on ever finer meshes, until its states no longer change."""
        states = list(self.states)
        coarser = None
        while not coarser or 2 * len(coarser.discretised.mesh) <= MAX_ELEMENTS:
            problem = discretise_batch(batch, self.dae, self.learned, self.bounds, {}, _FIRST_ELEMENTS, coarser)
            program = JointProgram([problem], self.learned, self.bounds)
            solved = SolvedBatch(batch, problem, program.predict([1.0] if coarser else _HORIZONS, bool(self.bounds)))
            y = solved.table[states]
            sizes = y.abs().max() + 1e-6 * problem.scales[: len(states)]
            if moved := [name for name in states if abs(y[name].iloc[0] - batch.start[name]) > 1e-3 * sizes[name]]:
                raise InputError(f"the start's {moved[0]} breaks an algebraic equation or a path constraint")
            if coarser and ((y - coarser.table[states]).abs().max() < _MAX_STATE_CHANGE * sizes).all():
                return solved.table
            coarser = solved
        raise SolverError(f"the prediction does not settle on {MAX_ELEMENTS:,} elements; choose a shorter time")

    @cached_property
    def _symbols(self) -> dict[str, ca.SX]:
        """Every quantity as a CasADi expression. Tracing them checks the names and the equations."""
        names = [*self.states, *self.algebraics, *self.inputs, *self.learned]
        check_distinct(names, "the states, algebraics, inputs and learned terms")
        v = {name: ca.SX.sym(name) for name in names}
        variables = pyo.Var(names)
        variables.construct()
        try:
            self.dae.equations(dict(variables.items()), pyomo_ops())  # Pyomo refuses more than CasADi does.
            return {**self.dae.equations(v, casadi_ops()).outputs, **v}
        except KeyError as error:
            hint = suggest_name(str(error.args[0]), names)
            raise InputError(f"the equations use {error}, which is not named: {hint}") from None
        except (PyomoException, TypeError) as error:
            raise InputError(
                "the equations should give each state's rate by name, in arithmetic with ops.exp, ops.log, ops.tanh "
                f"and ops.ramp, and without math, NumPy, max or if: {str(error).strip().splitlines()[0]:.100}"
            ) from error


def _is_close(term: Term, before: Term, solution: Values) -> bool:
    """Return whether a term gives nearly what it gave before, along a solution."""
    values = term(solution)
    return bool(np.linalg.norm(values - before(solution)) <= _MAX_TERM_CHANGE * np.linalg.norm(values))


@dataclass(frozen=True, eq=False)
class HybridFit(TrainingResult):
    """The result of `Hybrid.fit`.

    Attributes:
        terms, tables, statistics: as for every `TrainingResult`. The statistics also count the finite "elements".
        model: the model with the trained terms. Its `fit` goes on from their weights.
    """

    model: Hybrid = field(repr=False)

    def predict(self, start: Mapping[str, float], times: Any, inputs: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Simulate the trained model.

        Args:
            start, times, inputs: as for `Hybrid.predict`.

        Returns:
            Every quantity by time, and each term's `NAME_slack`.

        Raises:
            InputError, SolverError: as for `Hybrid.predict`.
        """
        return self.model.predict(start, times, inputs)
