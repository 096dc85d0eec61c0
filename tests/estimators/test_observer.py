from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.digester.setup import build_problem
from adm1opt.digester.unknowns import build_plain_model

torch = pytest.importorskip("torch")

from adm1opt.estimators.observer import estimator as module  # noqa: E402
from adm1opt.estimators.observer.dataset import TrajectorySampler  # noqa: E402
from adm1opt.estimators.observer.features import Scales  # noqa: E402
from adm1opt.estimators.observer.training import ObserverTrainer  # noqa: E402

pytestmark = pytest.mark.slow

# A short training learns this much, but not mismatch and upsets too.
PLAIN = ao.example_plant().updated(estimate={"parameters": ["kinetics"], "std": {"kinetics": 0.25}, "upsets": False})


@pytest.fixture(scope="module")
def plain_twin():
    return ao.twin(PLAIN, "low_high", seed=3, days=6)


@pytest.fixture(scope="module")
def observer():
    """An observer that is hardly trained, which is enough to test how it runs."""
    return ao.Observer(max_misfit=50).train(ao.example_plant(), steps=20)


@pytest.fixture(scope="module")
def trained():
    """An observer that is trained for a hundredth of the usual time."""
    return ao.Observer(max_misfit=50).train(PLAIN, steps=220)


@pytest.fixture(scope="module")
def fit(observer, short_twin):
    return observer.estimate(short_twin.plant, short_twin.log)


def estimate_table(observer, twin, table):
    return observer.estimate(twin.plant, twin.plant.read_log(table))


def test_training_lowers_the_errors_and_gives_honest_bands(trained):
    plant = PLAIN
    modes = ("stable_low", "low_high", "oscillating", "stable_high")
    twins = [ao.twin(plant, mode, 21, days=30, step="6h") for mode in modes]

    def score(estimator):
        return ao.score([(estimator.estimate(twin.plant, twin.log).table, twin.truth) for twin in twins])

    after = score(trained)
    before = score(ao.Observer(max_misfit=99).train(plant, steps=1))
    assert after["overall"] < 0.85 * before["overall"]
    assert after["fos_tac_rmse"] < 0.7 * before["fos_tac_rmse"]
    assert 85 < after["coverage"] < 99.9


def test_it_is_causal_and_has_a_causal_table(observer, short_twin, fit, short_filtered):
    early = estimate_table(observer, short_twin, short_twin.table.iloc[:50])
    pd.testing.assert_frame_equal(early.table, fit.table.iloc[:50])
    assert (
        set(fit.table) == {*short_filtered.table, "outside"} - {"upset", "upset_probability"}
        and not fit["outside"].any()
    )
    changed = short_twin.table.iloc[:50].copy()
    changed.loc[changed.index[-1], "pH"] += 0.05
    last = estimate_table(observer, short_twin, changed).table.iloc[-1]
    assert last["pH_predicted"] == fit["pH_predicted"].iloc[49] and last["pH"] != fit["pH"].iloc[49]


def test_missing_readings_are_masked_and_widen_the_bands(trained, plain_twin):
    fit = estimate_table(trained, plain_twin, plain_twin.table)
    blind = estimate_table(trained, plain_twin, plain_twin.table.assign(pH=np.nan, TS=np.nan))
    assert blind.std["TS"].iloc[-1] > 1.2 * fit.std["TS"].iloc[-1]


def test_it_shares_the_online_interface(observer, short_twin, fit, tmp_path):
    table = short_twin.table
    plant = short_twin.plant
    run = observer.start(plant, plant.read_log(table.iloc[:30]))
    for time, row in table.iloc[30:50].iterrows():
        readings = row[list(plant.sensors)]
        run.step(time, readings.drop("TS") if time == table.index[33] else readings, row[list(plant.feeds)])
    run.save(tmp_path / "checkpoint")
    now = ao.resume(tmp_path / "checkpoint").add_late(table.index[33], {"TS": table["TS"].iloc[33]})
    assert now.values.to_numpy() == pytest.approx(fit.values.iloc[49], rel=1e-6)
    assert np.isfinite(now.forecast(days=1)["Q_gas"]).all()


def test_a_forecast_goes_on_from_its_estimate(trained, plain_twin):
    now = trained.start(plain_twin.plant, plain_twin.plant.read_log(plain_twin.table.iloc[:50])).now
    ahead = now.forecast(days=1)["Q_gas"]
    assert ahead.iloc[0] == now["Q_gas"]
    assert ahead.iloc[-1] == pytest.approx(plain_twin.truth["Q_gas"][ahead.index[-1]], rel=0.3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"digester": {"temperature_c": 30}}, "other digester figures"),
        ({"feeds": {"maize": {"substrate": "cereal_gps_silage"}}}, "other substrates"),
        ({"sensors": {"pH": {"std": 0.5}}}, "other sensors"),
    ],
)
def test_it_refuses_another_plant(observer, short_twin, changes, cause):
    with pytest.raises(ao.InputError, match=cause):
        observer.estimate(short_twin.plant.updated(**changes), short_twin.log)


def test_inputs_beyond_its_training_are_flagged(observer, short_twin):
    table = short_twin.table.iloc[:72].copy()
    table.loc[table.index[10], "pH"] = 14
    table.loc[table.index[24] :, "maize"] = 300
    table.loc[table.index[24] :, ["biogas", "methane", "pH", "TS"]] = np.nan
    fit = estimate_table(observer, short_twin, table)
    assert not fit["outside"].iloc[:25].any() and fit["outside"].iloc[30:].all()
    assert fit.set_aside["value"].tolist() == [14] and fit.incidents["detail"].str.startswith("maize is beyond").any()


def test_a_run_from_one_row_starts_over_after_a_day(observer, short_twin, fit):
    run = observer.start(short_twin.plant, short_twin.plant.read_log(short_twin.table.iloc[:1]))
    for time, row in short_twin.table.iloc[1:30].iterrows():
        now = run.step(time, row[list(run.plant.sensors)], row[list(run.plant.feeds)])
    assert now.values.to_numpy() == pytest.approx(fit.values.iloc[29], rel=1e-5)


def test_a_prior_is_said_to_be_unused_and_is(observer, short_twin, fit):
    plant = short_twin.plant.updated(prior={"state": {"TS": {"value": 20, "rel_std": 0.001}}})
    with_prior = observer.estimate(plant, plant.read_log(short_twin.table.iloc[:30]))
    assert with_prior.values.equals(fit.values.iloc[:30]) and with_prior.incidents["kind"].tolist() == ["unused"]


def test_offsets_are_trained_on_at_their_sensors_level(short_twin):
    plant = short_twin.plant.updated(estimate={"parameters": ["biogas.offset"]})
    drawn, *_ = TrajectorySampler.from_plant(plant).model.parameters
    used, *_ = build_problem(plant, short_twin.log).model.parameters
    assert 0.3 < drawn.std / used.std < 3


def test_it_takes_a_plant_problem_that_another_estimator_set_up(observer, short_twin, fit):
    log = short_twin.plant.read_log(short_twin.table.iloc[:30])
    problem = ao.Collocation().setup(short_twin.plant, log)
    expected = fit.values.iloc[29].to_numpy()
    assert observer.solve(problem).values.iloc[-1].to_numpy() == pytest.approx(expected, rel=1e-6)
    assert observer.start(problem).now.values.to_numpy() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("call", ["solve", "start"])
def test_it_refuses_a_problem_that_it_was_not_trained_for(observer, short_twin, linear_problem, call):
    problem = observer.setup(short_twin.plant, short_twin.log)
    model = problem.model
    cases = [
        (linear_problem(), "needs a plant's problem"),
        (problem.cut_before(2.0), "from its first row on"),
        (problem.replace(model=replace(model, parameters=model.parameters[::-1])), "point .* order differs"),
        (problem.replace(model=replace(model, instruments=model.instruments[1:])), "instruments are not those"),
    ]
    for other, message in cases:
        with pytest.raises(ao.InputError, match=message):
            getattr(observer, call)(other)


def test_its_file_keeps_the_names_of_its_arrays_and_they_are_checked(observer, short_twin, tmp_path):
    problem = observer.setup(short_twin.plant, short_twin.log)
    observer.save(tmp_path / "observer")
    network = ao.Observer.load(tmp_path / "observer").network
    assert network.names["point"] == problem.model.point_names
    names = network.names | {"outputs": ("Q_steam", *network.names["outputs"][1:])}
    with pytest.raises(ao.InputError, match="outputs are not those of the model"):
        ao.Observer(replace(network, names=names)).solve(problem)

    # A file of format 1 has no names, so only the sizes can be compared.
    with pytest.raises(ao.InputError, match=r"estimates \d+ quantities"):
        replace(network, names={}).check_model(short_twin.plant, build_plain_model(short_twin.plant, problem.readings))


def test_feeds_and_sensors_may_be_renamed_after_training(short_twin):
    def rename(names):
        tables = short_twin.plant.to_dict()
        for kind in ("feeds", "sensors"):
            tables[kind] = {names.get(name, name): {**entry, "column": name} for name, entry in tables[kind].items()}
        tables["estimate"] = {"parameters": [f"{names['maize']}.strength", f"{names['biogas']}.gain"]}
        return ao.Plant.from_dict(tables)

    plants = [rename({"maize": "maize", "biogas": "biogas"}), rename({"maize": "silage", "biogas": "meter"})]
    observer = ao.Observer(max_misfit=99).train(plants[0], steps=1)
    before, after = (observer.estimate(plant, plant.read_log(short_twin.table.iloc[:5])) for plant in plants)
    assert after.values.equals(before.values) and "silage.strength" in after.parameters.index


def test_a_saved_observer_opens_whole(observer, short_twin, fit, tmp_path):
    observer.save(tmp_path / "observer")
    loaded = ao.Observer(ao.Observer.load(tmp_path / "observer").network, max_misfit=50)
    assert estimate_table(loaded, short_twin, short_twin.table.iloc[:30]).table.equals(fit.table.iloc[:30])
    ao.UKF().start(short_twin.plant, short_twin.plant.read_log(short_twin.table.iloc[:1])).save(tmp_path / "other")
    with pytest.raises(ao.InputError, match="not an adm1opt observer file"):
        ao.Observer.load(tmp_path / "other")


def test_without_a_network_one_is_trained_once_and_that_is_said(short_twin, monkeypatch):
    monkeypatch.setattr(module, "STEPS", 3)
    said = []
    state = torch.get_rng_state()
    fits = [
        estimate_table(ao.Observer(max_misfit=99, tell=said.append), short_twin, short_twin.table.iloc[:5])
        for _ in "ab"
    ]
    assert len(said) == 1 and "Training one" in said[0] and fits[0].table.equals(fits[1].table)
    again = ao.Observer(max_misfit=99).train(short_twin.plant, steps=3)
    assert estimate_table(again, short_twin, short_twin.table.iloc[:5]).table.equals(fits[0].table)
    assert torch.equal(state, torch.get_rng_state())


def test_statistics_come_from_training_series_alone(monkeypatch):
    seen = []
    from_series = Scales.from_series

    def record_truth(model, features, truth):
        seen.append(truth)
        return from_series(model, features, truth)

    monkeypatch.setattr(Scales, "from_series", record_truth)
    trainer = ObserverTrainer(TrajectorySampler.from_plant(ao.example_plant()), seed=0, device="cpu")
    ao.Observer().train(ao.example_plant(), steps=1)
    training, validation = trainer.draw_split(2)
    assert np.array_equal(seen[0], training.truth)
    assert not np.isin(validation.truth[:, 0, 0], training.truth[:, 0, 0]).any()
    assert {*validation.modes} == {*training.modes} and len({*training.modes}) == 4


def test_tuning_needs_a_week_of_log(observer, short_twin):
    with pytest.raises(ao.InputError, match="tuning needs 7 or more"):
        observer.tune(short_twin.plant, short_twin.log)


def test_tuning_draws_it_towards_what_the_pinn_makes_of_the_log(trained):
    twin = ao.twin(PLAIN, "low_high", 5, days=10, step="6h")
    tuned = trained.tune(twin.plant, twin.log, steps=100)
    hindsight = ao.PINN().estimate(twin.plant, twin.log).table
    before = ao.nrmse(trained.estimate(twin.plant, twin.log).table, hindsight).median()
    after = ao.nrmse(tuned.estimate(twin.plant, twin.log).table, hindsight).median()
    assert after < 0.9 * before and len(tuned.network.provenance["tuned"]) == 1
