"""What all estimators have in common: their settings, and the calls that users make."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, ClassVar

from adm1opt.adm1da.analyses import CRITICAL_FOS_TAC
from adm1opt.archive import Schema
from adm1opt.arguments import Settings, check_function, check_number, check_type, setting
from adm1opt.digester.setup import build_problem, get_default_initialiser
from adm1opt.digester.unknowns import ModelBuilder, build_estimation_model
from adm1opt.errors import InputError, SolverError
from adm1opt.inference.bank_report import iterate_reports
from adm1opt.inference.causal import StepReport, make_causal_estimate, make_partial_estimate
from adm1opt.inference.estimate import Estimate
from adm1opt.inference.gaussian_sum import FilterBank
from adm1opt.inference.hindsight import widen_for_rivals
from adm1opt.inference.initialiser import Initialiser, initialise, initialise_causal
from adm1opt.inference.kalman import Incident, SigmaPointFilter
from adm1opt.inference.layout import Trajectory, Uncertainty
from adm1opt.inference.model import Model
from adm1opt.inference.problem import Problem
from adm1opt.inference.rts import smooth
from adm1opt.inference.system import System
from adm1opt.inference.unscented import UNSCENTED
from adm1opt.logs.log import Log
from adm1opt.online.protocol import LATE, StepIterator
from adm1opt.online.run import Run
from adm1opt.plant.plant import Plant
from adm1opt.runtime import Progress, silent, single_threaded
from adm1opt.schema.units import format_duration, parse_duration_argument


def check_duration(value: Any, name: str) -> str:
    """Return a setting that is a length of time in its usual spelling, or raise `InputError`."""
    return format_duration(parse_duration_argument(value, name))


@contextmanager
def attach_attempt(problem: Problem, limit: float) -> Iterator[None]:
    """If a whole-record solve fails and leaves nothing to look at, give its error a smoother's estimate."""
    try:
        yield
    except SolverError as error:
        if problem.hindsight and not error.attempt:
            with suppress(SolverError):
                upsets = problem.hindsight.upsets
                Estimate("smoother", problem, *smooth(problem), {}, limit, findings=upsets).attach_to(error)
        raise


def _attach_filtered_rows(problem: Problem, initialiser: Initialiser, limit: float, error: SolverError) -> None:
    """Give the error of a whole record that cannot be initialised the rows that a filter gets through."""
    kalman = SigmaPointFilter(problem.model, UNSCENTED, robust=True)
    reports = []
    with suppress(SolverError):
        problem = initialise_causal(problem, initialiser)
        for _, report in iterate_reports(kalman, problem, FilterBank.from_problem(problem)):
            reports.append(report)
    _attach_rows("ukf", problem, reports, limit, error)


def _attach_rows(
    method: str, problem: Problem, reports: Sequence[StepReport], limit: float, error: SolverError
) -> None:
    with suppress(SolverError):
        if partial_fit := make_partial_estimate(method, problem, reports, limit):
            partial_fit.attach_to(error)


@dataclass(frozen=True)
class Estimator(Settings, ABC):
    """The base of all estimators. Each is a frozen dataclass of settings, and holds no state.

    To add one, set `method` and write `_solve`. See `docs/architecture.md`.

    Attributes:
        limit: the FOS/TAC whose exceedance is reported as `alarm_probability`. A user's own model has its own
            `alarm_limit`.
        max_misfit: an estimate fails if it misses a sensor by more standard deviations than this, RMS.
        initialiser: how the prior is found. By default that is `EnsembleStart` for a plant, and the problem's own prior
            for any other model.
        progress: a function that is told the stage of the work, and the share of it that is done or None.

    Raises:
        InputError: if a setting is out of its range.
    """

    _: KW_ONLY
    limit: float = setting(CRITICAL_FOS_TAC, check_number, above=0)
    max_misfit: float = setting(5.0, check_number, above=0, infinite=True)
    initialiser: Initialiser | None = setting(None, check_type, kind=Initialiser, runs_code=True)
    progress: Progress = setting(silent, check_function, hidden=True)

    method: ClassVar[str]  # Its name in results, commands and files.
    _find_prior = staticmethod(initialise)

    @property
    def build_model(self) -> ModelBuilder:
        """What builds a plant's model for this estimator."""
        return build_estimation_model

    def estimate(self, plant: Plant, log: Log) -> Estimate:
        """Estimate a plant's states and parameters from its log.

        Args:
            plant: the plant.
            log: its feeds and readings, from `plant.read_log`.

        Returns:
            The estimate at each time of the log.

        Raises:
            InputError: if the log cannot be of this plant, has no usable reading, or is too long.
            SolverError: if no estimate is found, or the best one misses the readings.
        """
        return self.solve(self.setup(plant, log))

    def setup(self, plant: Plant, log: Log) -> Problem:
        """Build the problem that `estimate` solves.

        Args:
            plant, log: as for `estimate`.

        Returns:
            The problem. Its prior is empty until `solve` has the initialiser find it.

        Raises:
            InputError: as for `estimate`.
        """
        return build_problem(plant, log, build_model=self.build_model)

    def solve(self, problem: Problem) -> Estimate:
        """Estimate the states and parameters of a problem about any model.

        Args:
            problem: the model with its prior, its controls and its readings.

        Returns:
            The estimate at each of the problem's times.

        Raises:
            InputError: if the settings do not suit the model.
            SolverError: if no estimate is found, or the best one misses the readings. Its `attempt` shows why.
        """
        with single_threaded():
            problem = self.initialise(problem)
            with attach_attempt(problem, self.limit):
                return self._solve(problem)

    def initialise(self, problem: Problem) -> Problem:
        """Find a problem's prior, as `solve` does first. One that another estimator has found serves again if it can.

        Args:
            problem: as for `solve`.

        Returns:
            The problem with its `prior` and `mixture` and, for a whole record, the noise that has been `learned`.

        Raises:
            InputError, SolverError: as for `solve`.
        """
        check_type(problem, "problem", Problem)
        problem = problem.replace(mixture=None) if self.initialiser else problem
        initialiser = self._get_initialiser(problem.system)
        with single_threaded():
            try:
                return self._find_prior(problem, initialiser, self.progress)
            except SolverError as error:
                if not isinstance(self, OnlineEstimator):
                    _attach_filtered_rows(problem, initialiser, self.limit, error)
                raise

    @abstractmethod
    def _solve(self, problem: Problem) -> Estimate:
        """Solve a problem that has been initialised. Raise `SolverError` rather than return a failed estimate."""

    def _make_estimate(
        self,
        problem: Problem,
        trajectory: Trajectory,
        uncertainty: Uncertainty,
        statistics: Mapping[str, Any],
        events: Sequence[Incident] = (),
        once: float = math.inf,
    ) -> Estimate:
        """Label a whole-record solution, with its bands widened for its rivals, and check it by `check_fit`."""
        uncertainty = widen_for_rivals(problem, trajectory, uncertainty)
        upsets = problem.hindsight.upsets if problem.hindsight else ()
        fit = Estimate(self.method, problem, trajectory, uncertainty, statistics, self.limit, events, findings=upsets)
        return fit.check_fit(self.max_misfit, once)

    def _get_initialiser(self, system: System) -> Initialiser:
        return self.initialiser or get_default_initialiser(system)


@dataclass(frozen=True)
class OnlineEstimator(Estimator):
    """The base of causal estimators. Each row's estimate uses only the rows up to it, and a prior from the first day.

    To add one, set `method` and `records`, and write `initial_state` and `make_iterator`. It then gets `solve`, and
    runs with late values and checkpoints.
    """

    records: ClassVar[Schema] = ()  # How its states are stored, as far as `inference.records` does not say.
    activity: ClassVar[str] = "filtering"  # What progress messages call its work.
    _find_prior = staticmethod(initialise_causal)

    def setup(self, plant: Plant, log: Log, pool: bool = True) -> Problem:
        """Build the problem that `estimate` solves, in which no reading is judged by a later one.

        Args:
            plant, log: as for `estimate`.
            pool: whether fast rows are pooled. A run's are not.

        Returns:
            The problem. Its prior is empty until `solve` has the initialiser find it.

        Raises:
            InputError: as for `estimate`.
        """
        return build_problem(plant, log, causal=True, pool=pool, build_model=self.build_model)

    def start(self, plant: Plant | Problem, log: Log | None = None, *, late: str | timedelta = LATE) -> Run:
        """Go through the data so far, and then wait for more.

        Args:
            plant: the plant or, for a user's own model, a `Problem`.
            log: the plant's log, with at least one row.
            late: how long after its time a reading may still come, such as "14d".

        Returns:
            The run, after the last row.

        Raises:
            InputError, SolverError: as for `estimate`.
        """
        if not isinstance(plant, Problem):
            return Run.from_problem(
                self, self.setup(plant, check_type(log, "log, which plant.read_log gives,", Log), False), late
            )
        if log is not None:
            raise InputError("start takes either a plant and its log, or a problem alone")
        return Run.from_problem(self, plant, late)

    @abstractmethod
    def initial_state(self, problem: Problem) -> tuple[Problem, Any]:
        """Return an initialised problem, changed if need be, and the state at its start. See `online.protocol`."""

    @abstractmethod
    def make_iterator(self, model: Model, system: System, live: bool) -> StepIterator:
        """Return the function that takes a state through a problem's steps. `live` is true in a run."""

    def _summarise(self, problem: Problem, last: Any, reports: Sequence[StepReport]) -> dict[str, Any]:
        """Return an estimate's `statistics`, from the last state and all reports."""
        return {"status": "filtered", "steps": len(reports)}

    def _solve(self, problem: Problem) -> Estimate:
        problem, state = self.initial_state(problem)
        steps = self.make_iterator(problem.model, problem.system, live=False)(problem, state, -math.inf)
        reports: list[StepReport] = []
        try:
            for state, report in steps:  # noqa: B007
                reports.append(report)
                self.progress(self.activity, (len(reports) + 1) / len(problem.grid))
            statistics = self._summarise(problem, state, reports)
        except SolverError as error:
            _attach_rows(self.method, problem, reports, self.limit, error)
            raise
        return make_causal_estimate(self.method, problem, reports, statistics, self.limit).check_fit(self.max_misfit)
