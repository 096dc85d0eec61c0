"""The prior of a plant and the search for it, each on its own, and initialisers in an estimator's hands."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import adm1opt as ao
from adm1opt.digester.history_prior import HISTORY_CLASSES, FeedHistoryPrior
from adm1opt.digester.setup import build_problem
from adm1opt.digester.steady_state import is_living

QUICK = ao.HistorySearch(draws=60, rounds=((3, 2), (1, 4)), quick_rounds=((2, 1), (1, 3)))


@pytest.fixture(scope="module")
def log(short_twin):
    return short_twin.log.between(end=short_twin.log.times[30])


@pytest.fixture(scope="module")
def problem(short_twin, log):
    return build_problem(short_twin.plant, log)


@pytest.fixture(scope="module")
def mixture(problem):
    return QUICK(problem, until=1.0)


def make_history_prior(short_twin, problem, label):
    return FeedHistoryPrior.from_log(short_twin.plant, problem.model, HISTORY_CLASSES[label], problem.schedule, 1.0)


def test_many_histories_give_living_digesters_and_the_varied_ones_differ_most(short_twin, problem):
    spreads = {}
    for label in HISTORY_CLASSES:
        prior = make_history_prior(short_twin, problem, label)
        y, parameters = prior(np.random.default_rng(0).normal(size=(60, prior.size)), rtol=1e-3)
        assert is_living(problem.model, y).mean() > 0.25  # The search leaves out the soured ones.
        assert np.log(parameters / problem.model.nominal).std() == pytest.approx(0.25, abs=0.02)
        spreads[label] = np.nanstd(np.log(y[:, problem.model.dae.variables.index("S_I")]))
    assert spreads["varied"] > 1.3 * spreads["constant"]


def test_the_linearised_prior_is_the_prior_wherever_it_is_linearised(short_twin, problem):
    """The readings choose the draw, but must not narrow or move what is known of the kinetics before them."""
    prior = make_history_prior(short_twin, problem, "constant")
    draw = ao.Gaussian(np.full(prior.size, 0.3), 0.1 * np.eye(prior.size))
    wide, narrow = prior.linearise(draw)
    kinetics = problem.model.layout.parameters
    assert wide[kinetics].mean == pytest.approx(np.log(problem.model.nominal), abs=1e-6)
    assert wide[kinetics].variance == pytest.approx(0.25**2, rel=1e-4)
    assert narrow[kinetics].mean - wide[kinetics].mean == pytest.approx(0.3 * 0.25, abs=1e-6)
    assert narrow[kinetics].variance == pytest.approx(0.025**2, rel=1e-4)


def test_the_search_finds_a_digester_that_gives_the_first_readings(short_twin, problem, mixture):
    model = problem.model
    evidences = [component.log_evidence for component in mixture.components]
    assert evidences == sorted(evidences, reverse=True) and len(evidences) == len(HISTORY_CLASSES)

    def find_misses(point):
        y, parameters = model.decode(point[None], problem.schedule.values[:1])
        outputs = model.integrator.outputs(y, model.inputs(problem.schedule.values[:1], parameters))[0]
        found = dict(zip(model.output_names, outputs, strict=True))
        return np.array([abs(found[name] / short_twin.truth[name].iloc[0] - 1) for name in ("Q_gas", "TS")])

    prior = make_history_prior(short_twin, problem, mixture.best.label)
    unread = model.encode(*prior(np.zeros((1, prior.size)), rtol=1e-3))[0]
    assert find_misses(mixture.best.linearisation.mean).max() < min(0.03, 0.3 * find_misses(unread).max())


def test_the_search_reads_nothing_after_its_last_day(short_twin, log, mixture):
    table = short_twin.table.iloc[:31].copy()
    table.loc[table.index[25] :, "pH"] -= 0.1
    changed = QUICK(build_problem(short_twin.plant, short_twin.plant.read_log(table)), until=1.0)
    assert np.array_equal(changed.best.latent.mean, mixture.best.latent.mean)


def test_a_refinement_keeps_to_the_earlier_classes(problem, mixture):
    refined = QUICK.refine(problem, 1.25, {mixture.best.label: mixture.best.latent})
    assert [component.label for component in refined.components] == [mixture.best.label] and refined.until == 1.25


@pytest.mark.parametrize("method", [ao.UKF, ao.UKFSmoother, ao.Collocation])
def test_a_fixed_prior_is_the_prior_and_nothing_is_searched(short_twin, log, mixture, method, monkeypatch):
    monkeypatch.setattr("adm1opt.digester.setup.PLANT_INITIALISER", None)
    fit = method(initialiser=ao.FixedPrior(*mixture.best.beliefs)).estimate(short_twin.plant, log)
    assert np.array_equal(fit.problem.prior.mean, mixture.best.prior.mean)
    assert fit.misfit["sigmas"].between(0.6, 1.3).all()


def test_a_fixed_prior_of_the_wrong_size_is_refused(short_twin, log):
    with pytest.raises(ao.InputError, match="a FixedPrior needs 59 entries"):
        ao.UKF(initialiser=ao.FixedPrior()).estimate(short_twin.plant, log)


@dataclass(frozen=True)
class Recording(ao.Initialiser):
    """An initialiser with only the one method that it must have. It notes the days that it is asked for."""

    asked: list = field(default_factory=list)

    def __call__(self, problem, until, progress=None):
        self.asked.append(until)
        return QUICK(problem, until)


def test_a_run_asks_its_initialiser_again_and_needs_it_to_resume(short_twin, tmp_path):
    initialiser = Recording()
    run = ao.UKF(initialiser=initialiser).start(short_twin.plant, short_twin.log.between(end=short_twin.log.times[5]))
    run.save(path := tmp_path / "run")
    with pytest.raises(ao.InputError, match="its run had initialiser"):
        ao.resume(path)
    ao.resume(path, initialiser=initialiser).step(short_twin.log.times[24])
    assert initialiser.asked == [0.25, 1.0]


def test_a_filter_does_not_start_from_a_prior_that_has_seen_the_whole_record(short_fit):
    assert short_fit.problem.mixture.until > 1
    assert ao.UKF().initialise(short_fit.problem).mixture.until == 1


def test_the_problem_of_a_plant_cannot_be_changed(problem):
    with pytest.raises(ao.InputError, match="give the estimator an initialiser"):
        replace(problem, times=[0.5])
