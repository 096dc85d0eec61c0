"""One Pyomo model for all the windows of a run."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pyomo.core.base.component import Component

from adm1opt.collocation.bounds import Bounds, add_bounds
from adm1opt.collocation.case import Case
from adm1opt.collocation.transcription import Transcription
from adm1opt.estimation.problem import Trajectory
from adm1opt.nlp.ipopt import BuiltIn, Executable, Options, Outcome, attempts, solver_for
from adm1opt.nlp.program import structure


class WindowSolver:
    """Builds the model for the first window, and loads every later one into it.

    Args:
        constraints: the user's, which may keep the model and change it between solves.
        program, options: the executable, if not the built-in IPOPT, and what is laid over its profiles.
    """

    def __init__(
        self, bounds: Bounds, constraints: Callable[[Any], object] | None, program: str | None, options: Options
    ) -> None:
        self._bounds, self._constraints, self._program, self._options = bounds, constraints, program, options
        self._transcription: Transcription | None = None
        self._solver: BuiltIn | Executable | None = None
        self._structure: list[Any] = []

    def solve(self, case: Case) -> tuple[list[Outcome], Trajectory | None]:
        """How each attempt went, and the solution if there is one."""
        self._transcription = transcription = self._transcription or self._built(case)
        transcription.load(case)
        m, definitions = transcription.pyomo, transcription.definitions
        now = structure(m, definitions) if self._constraints else []
        if self._solver is None or [*map(id, now)] != [*map(id, self._structure)]:
            self._solver, self._structure = solver_for(m, self._program, definitions), now
        outcomes = attempts(self._solver, "shifted", self._options)
        solution = transcription.trajectory() if outcomes[-1].converged else None
        return outcomes, solution if solution and np.isfinite(solution.outputs[-1]).all() else None

    def _built(self, case: Case) -> Transcription:
        transcription = Transcription(case)
        add_bounds(transcription.pyomo, case.problem.model, self._bounds)
        returned = self._constraints(transcription.pyomo) if self._constraints else None
        if isinstance(returned, Component) and returned.parent_block() is None:
            transcription.pyomo.returned = returned
        return transcription
