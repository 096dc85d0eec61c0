"""Training by either method, and what it gives: terms that can be read as laws or exported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from adm1opt.adm1da.quantities import get_unit
from adm1opt.arguments import Settings, check_choice, check_count, check_number, setting
from adm1opt.dae.terms import Formula, Term
from adm1opt.errors import InputError, SolverError, check_names, require_extra
from adm1opt.estimators.collocation.bounds import Bounds
from adm1opt.estimators.collocation.discretised import DiscretisedProblem
from adm1opt.files import StrPath
from adm1opt.hybrid.fitting import find_formula
from adm1opt.hybrid.sequential import train_by_shooting
from adm1opt.hybrid.simultaneous import JointProgram, Solution


@dataclass(frozen=True)
class TermTrainer(Settings):
    """Trains terms on discretised problems. `Hybrid.fit` describes its settings."""

    method: str = setting("simultaneous", check_choice, choices=("simultaneous", "sequential"))
    max_misfit: float = setting(3.0, check_number, above=0, infinite=True)
    seed: int = setting(0, check_count)

    def train(
        self, problems: Sequence[DiscretisedProblem], terms: Mapping[str, Term], bounds: Bounds
    ) -> tuple[Mapping[str, Term], list[Solution], dict[str, Any]]:
        """Return the trained terms, each problem's solution, and the statistics of a `TrainingResult`."""
        if self.method == "simultaneous" or not all(term.weights for term in terms.values()):
            program = JointProgram(problems, terms, bounds)
            program.pretrain(self.seed)
            terms = program.terms
        if self.method == "simultaneous":
            iterations = program.train()
            solutions = program.get_solutions()
            residuals = [residual() for part in program.parts for residual in part.pyomo.residual.values()]
        else:
            terms, solutions, best = train_by_shooting(problems, terms)
            iterations = best.njev
            residuals = best.fun[: sum(len(part.problem.used) for part in problems)]
        misfit = float(np.sqrt(np.mean(np.square(residuals))))
        return terms, solutions, {"method": self.method, "iterations": iterations, "misfit": misfit}

    def check_misfit(self, misfit: float) -> None:
        """Raise `SolverError` if a trained model misses the readings by more than `max_misfit`."""
        if not misfit <= self.max_misfit:
            raise SolverError(
                f"the trained model misses the readings by {misfit:.1f} times their noise, where max_misfit is "
                f"{self.max_misfit:g}.\n"
                "A term may lack an input, an unread state a rough guess, or the noise be larger."
            )


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """What `Hybrid.fit` and `learn` both give. It has no uncertainty.

    Attributes:
        terms: the trained terms by name.
        tables: for each batch or log, the fitted quantities by time.
        statistics: the "method", the solver's "iterations", and the "misfit" in standard deviations, RMS.
    """

    terms: Mapping[str, Term] = field(repr=False)
    tables: list[pd.DataFrame] = field(repr=False)
    statistics: Mapping[str, Any]

    def law(self, name: str, tolerance: float = 0.05) -> Formula:
        """Find a short formula for a term, by sparse regression. This needs the extra `laws`.

        Args:
            name: the term.
            tolerance: the share of the term by which the formula may be off along the fitted `tables`, RMS.

        Returns:
            The formula with the fewest weights that is as close as that.

        Raises:
            InputError: if the term is unknown, or is a constant.
            SolverError: if no formula is close enough.
        """
        require_extra("laws", "sparse regression", "sklearn")
        return find_formula(self._get_term(name), pd.concat(self.tables), check_number(tolerance, "tolerance", above=0))

    def export(self, name: str, path: StrPath) -> None:
        """Write a term as an ONNX file, which `Surrogate.load` reads. This needs the extra `omlt`.

        Args:
            name: the term.
            path: the file.

        Raises:
            InputError: if the term is unknown or is a constant, or the file cannot be written.
            SolverError: if the back ends disagree about the file, as for `Surrogate.save`.
        """
        require_extra("omlt", "an export", "omlt", "onnx", "onnxruntime")
        from adm1opt.surrogates.surrogate import Surrogate
        from adm1opt.surrogates.tracing import ONNX, TracedTensor

        term = self._get_term(name)
        ranges = zip(term.inputs, term.ranges, strict=True)
        inputs = {key: {"unit": get_unit(key), "low": low, "high": high} for key, (low, high) in ranges}
        value = term({key: TracedTensor(key) for key in inputs}, ONNX)
        Surrogate.from_traced(inputs, {name: value}, {"method": self.statistics["method"]}).save(path)

    def _get_term(self, name: str) -> Term:
        check_names([name], self.terms, "term")
        if not self.terms[name].inputs:
            raise InputError(f"{name} is a constant: {self.terms[name]}")
        return self.terms[name]
