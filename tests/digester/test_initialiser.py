"""The prior of a plant and the ensemble smoother that finds it, and initialisers in an estimator's hands."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import adm1opt as ao
from adm1opt.digester.history_prior import FeedHistoryPrior
from adm1opt.digester.setup import build_problem
from adm1opt.digester.steady_state import is_living
from adm1opt.digester.trust import AS_STATED, LOOSELY, ROUGHLY, list_trusts
from adm1opt.inference.ensemble_smoother import smooth_ensemble
from adm1opt.inference.gaussian import GaussianMixture, PriorComponent

QUICK = ao.EnsembleStart(members=150, rounds=8)


@pytest.fixture(scope="module")
def log(short_twin):
    return short_twin.log.between(end=short_twin.log.times[30])


@pytest.fixture(scope="module")
def problem(short_twin, log):
    return build_problem(short_twin.plant, log)


@pytest.fixture(scope="module")
def mixture(problem):
    return QUICK(problem, until=1.0)


@pytest.mark.parametrize("rounds", [1, 20])
def test_the_ensemble_smoother_gives_the_posterior_and_the_evidence_of_a_linear_model(rounds):
    slopes = np.array([[3.0, 1, 0], [0, 5, 0]])
    data = np.array([2.0, -4])
    found = smooth_ensemble(lambda draws: (draws @ slopes.T - data, draws), 3, np.zeros(2), 40000, rounds)
    spread = slopes @ slopes.T + np.eye(2)
    exact = -(data @ np.linalg.solve(spread, data) + np.linalg.slogdet(spread)[1]) / 2
    assert found.log_evidence == pytest.approx(exact, abs=0.05)
    covariance = np.linalg.inv(np.eye(3) + slopes.T @ slopes)
    if rounds > 1:
        assert found.after.mean(axis=0) == pytest.approx(covariance @ slopes.T @ data, abs=0.03)
        assert np.cov(found.after.T) == pytest.approx(covariance, abs=0.05)
        assert found.log_occam - np.sum(found.mean_residuals**2) / 2 == pytest.approx(exact, abs=0.05)
    else:  # Data that there are too few rounds for are taken in only in part.
        assert found.after[:, 1].var() > 3 * covariance[1, 1]


def test_the_ensemble_smoother_keeps_to_what_is_possible_and_leaves_out_an_outlier():
    def simulate(draws):
        return 5 * draws - [0, 5, 5, 900], np.where(draws > 0.9, np.nan, draws)

    found = smooth_ensemble(simulate, 1, np.full(4, 0.003), 400, 20)
    assert found.after.max() <= 0.9 and found.after.mean() == pytest.approx(2 / 3, abs=0.06)
    assert smooth_ensemble(lambda draws: (draws, np.nan * draws), 1, np.zeros(1), 400, 20) is None


def test_many_histories_give_living_digesters(short_twin, problem):
    prior = FeedHistoryPrior.from_log(short_twin.plant, problem.model, problem.schedule, 1.0)
    y = prior(np.random.default_rng(0).normal(size=(60, prior.size)), np.tile(problem.model.nominal, (60, 1)))
    assert is_living(problem.model, y).mean() > 0.5


def test_what_a_file_puts_in_doubt_is_so_even_where_the_file_is_right(short_twin, log):
    plant = short_twin.plant.updated(feeds={"maize": {"drift": 0.02}}, estimate={"std": {"buffer": 2}})
    model = build_problem(plant, log).model
    stated, rough = (dict(zip(model.parameter_names, trust.std, strict=True)) for trust in list_trusts(plant, model))
    assert stated["maize.strength"] == stated["buffer"] == 1 and stated["slurry.strength"] < 0.1
    assert set(rough.values()) == {1}


def test_the_start_finds_digesters_that_give_the_first_readings(short_twin, problem, mixture):
    model = problem.model
    assert {component.label for component in mixture.components} == {AS_STATED, ROUGHLY, f"{ROUGHLY}, stressed"}

    def find_misses(point):
        y, parameters = model.decode(point[None], problem.schedule.values[:1])
        outputs = model.integrator.outputs(y, model.inputs(problem.schedule.values[:1], parameters))[0]
        found = dict(zip(model.output_names, outputs, strict=True))
        return np.array([abs(found[name] / short_twin.truth[name].iloc[0] - 1) for name in ("pH", "TS")])

    best = mixture.best
    assert find_misses(best.prior.mean).max() < min(0.03, 0.3 * find_misses(best.unread.mean).max())


def test_stressed_digesters_have_a_component_of_their_own(problem, mixture):
    components = {component.label: component for component in mixture.components}
    usual, stressed = components[ROUGHLY], components[f"{ROUGHLY}, stressed"]
    acids = problem.model.point_names.index("acid_level")
    assert stressed.prior.mean[acids] - usual.prior.mean[acids] > usual.prior.variance[acids] ** 0.5
    assert np.exp(stressed.log_weight - usual.log_weight) == pytest.approx(1 / 3, abs=0.02)


def test_the_start_reads_nothing_after_its_last_day(short_twin, log, mixture):
    table = short_twin.table.iloc[:31].copy()
    table.loc[table.index[25] :, "pH"] -= 0.1
    changed = QUICK(build_problem(short_twin.plant, short_twin.plant.read_log(table)), until=1.0)
    assert np.array_equal(changed.best.prior.mean, mixture.best.prior.mean)


@pytest.mark.parametrize("method", [ao.UKF, ao.UKFSmoother, ao.Collocation])
def test_a_fixed_prior_is_the_prior_and_nothing_is_searched(short_twin, log, mixture, method, monkeypatch):
    monkeypatch.setattr("adm1opt.digester.setup.PLANT_INITIALISER", None)
    fit = method(initialiser=ao.FixedPrior(mixture.best.prior)).estimate(short_twin.plant, log)
    assert np.array_equal(fit.problem.prior.mean, mixture.best.prior.mean)
    assert fit.misfit["sigmas"].between(0.6, 1.3).all()


@pytest.mark.slow
def test_a_long_opening_that_is_missed_is_cut_before_the_model_is_doubted():
    twin = ao.twin(ao.example_plant(), "stable_low", seed=2, days=30, step="3h")
    twin.table["biogas"] *= 1 + 0.3 * np.sin(np.arange(len(twin.table)) / 5)
    problem = build_problem(twin.plant, twin.plant.read_log(twin.table))
    long, short = (QUICK(problem, until) for until in (30.0, 16.0))
    assert (long.until, long.best.label) == (30, LOOSELY)
    assert np.array_equal(long.best.prior.mean, short.best.prior.mean)


def test_a_fixed_prior_of_the_wrong_size_is_refused(short_twin, log):
    with pytest.raises(ao.InputError, match=r"a FixedPrior needs \d+ entries here, for S_su"):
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


def test_a_filters_problem_serves_again_without_what_that_filter_has_learned(short_filtered):
    assert short_filtered.problem.learned and ao.UKF().initialise(short_filtered.problem).learned is None


def test_the_components_of_a_users_mixture_need_no_labels(linear_problem):
    problem = linear_problem()
    problem = problem.replace(model=replace(problem.model, noise_policy=ao.NoisePolicy(outliers=0.003)))
    far = ao.Gaussian(problem.prior.mean + 5, problem.prior.factor)

    class Rivals(ao.Initialiser):
        def __call__(self, problem, until, progress=None):
            return GaussianMixture([PriorComponent(problem.prior), PriorComponent(far)])

    assert np.array_equal(ao.UKFSmoother(initialiser=Rivals()).solve(problem).problem.prior.mean, problem.prior.mean)


def test_a_whole_record_needs_no_prior_from_its_first_day(short_twin, log):
    class Late(ao.Initialiser):
        def __call__(self, problem, until, progress=None):
            if until <= 1:
                raise ao.SolverError("one day is too little")
            return QUICK(problem, until)

    assert ao.UKFSmoother(initialiser=Late()).estimate(short_twin.plant, log).misfit["sigmas"].max() < 1.3


def test_a_filter_does_not_start_from_a_prior_that_has_seen_the_whole_record(short_fit):
    assert short_fit.problem.mixture.until > 1
    assert ao.UKF().initialise(short_fit.problem).mixture.until == 1


def test_the_problem_of_a_plant_cannot_be_changed(problem):
    with pytest.raises(ao.InputError, match="give the estimator an initialiser"):
        replace(problem, times=[0.5])
