import numpy as np
import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.digester.setup import build_problem

torch = pytest.importorskip("torch")

from adm1opt.estimators.observer import estimator as module  # noqa: E402
from adm1opt.estimators.observer.features import Scales  # noqa: E402

HOUR = pd.Timedelta("1h")


@pytest.fixture(scope="module")
def observer():
    """Trained for a hundredth of the usual time."""
    return ao.Observer(max_misfit=50).train(ao.example_plant(), steps=220)


@pytest.fixture(scope="module")
def fit(observer, short_twin):
    return observer.estimate(short_twin.plant, short_twin.log)


def observed(observer, twin, table):
    return observer.estimate(twin.plant, twin.plant.read_log(table))


def test_training_teaches_it_the_states_and_honest_bands(observer):
    untrained, runs = ao.Observer(max_misfit=99).train(ao.example_plant(), steps=1), ([], [])
    for mode in ("stable_low", "low_high", "oscillating", "stable_high"):
        twin = ao.twin(ao.example_plant(), mode, 21, days=30, step="6h")
        for own, results in zip((observer, untrained), runs, strict=True):
            results.append((own.estimate(twin.plant, twin.log).table, twin.truth))
    trained, before = map(ao.score, runs)
    assert trained["overall"] < 0.85 * before["overall"] and trained["fos_tac_rmse"] < 0.7 * before["fos_tac_rmse"]
    assert 85 < trained["coverage"] < 99.9


def test_it_is_causal_and_has_a_causal_table(observer, short_twin, fit, short_filtered):
    early = observed(observer, short_twin, short_twin.table.iloc[:50])
    pd.testing.assert_frame_equal(early.table, fit.table.iloc[:50])
    assert set(fit.table) == {*short_filtered.table, "outside"} and not fit["outside"].any()
    changed = short_twin.table.iloc[:50].copy()
    changed.loc[changed.index[-1], "pH"] += 0.05
    last = observed(observer, short_twin, changed).table.iloc[-1]
    assert last["pH_predicted"] == fit["pH_predicted"].iloc[49] and last["pH"] != fit["pH"].iloc[49]


def test_missing_readings_are_masked_and_widen_the_bands(observer, short_twin, fit):
    blind = observed(observer, short_twin, short_twin.table.assign(pH=np.nan, TS=np.nan))
    assert blind.std["TS"].iloc[-1] > 1.2 * fit.std["TS"].iloc[-1]


def test_it_shares_the_online_interface(observer, short_twin, fit, tmp_path):
    table, plant = short_twin.table, short_twin.plant
    run = observer.start(plant, plant.read_log(table.iloc[:30]))
    for time, row in table.iloc[30:50].iterrows():
        run.step(time, row[list(plant.sensors)].drop(["TS"] * (time == table.index[33])), row[list(plant.feeds)])
    run.save(tmp_path / "checkpoint")
    now = ao.resume(tmp_path / "checkpoint").add_late(table.index[33], {"TS": table["TS"].iloc[33]})
    assert now.values.to_numpy() == pytest.approx(fit.values.iloc[49], rel=1e-6)
    assert now.forecast(days=1)["Q_gas"].iloc[-1] == pytest.approx(now["Q_gas"], rel=0.3)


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
    fit = observed(observer, short_twin, table)
    assert not fit["outside"].iloc[:25].any() and fit["outside"].iloc[30:].all()
    assert fit.set_aside["value"].tolist() == [14] and fit.incidents["detail"].str.startswith("maize is beyond").any()


def test_a_run_from_one_row_starts_over_after_a_day(observer, short_twin, fit):
    run = observer.start(short_twin.plant, short_twin.plant.read_log(short_twin.table.iloc[:1]))
    for time, row in short_twin.table.iloc[1:30].iterrows():
        now = run.step(time, row[list(run.plant.sensors)], row[list(run.plant.feeds)])
    assert now.values.to_numpy() == pytest.approx(fit.values.iloc[29], rel=1e-5)


def test_a_prior_is_said_to_be_unused_and_is(observer, short_twin, fit):
    plant = short_twin.plant.updated(prior={"state": {"TS": {"value": 20, "rel_std": 0.001}}})
    told = observer.estimate(plant, plant.read_log(short_twin.table.iloc[:30]))
    assert told.values.equals(fit.values.iloc[:30]) and told.incidents["kind"].tolist() == ["unused"]


def test_offsets_are_trained_on_at_their_sensors_level(short_twin):
    plant = short_twin.plant.updated(estimate={"parameters": ["biogas.offset"]})
    (trained,), (used,) = (
        module._school(plant, 1, 0, "cpu").teacher.model.parameters,
        build_problem(plant, short_twin.log).model.parameters,
    )
    assert 0.3 < trained.std / used.std < 3


def test_a_saved_observer_opens_whole(observer, short_twin, fit, tmp_path):
    observer.save(tmp_path / "observer")
    loaded = ao.Observer(ao.Observer.load(tmp_path / "observer").network, max_misfit=50)
    assert observed(loaded, short_twin, short_twin.table.iloc[:30]).table.equals(fit.table.iloc[:30])
    ao.UKF().start(short_twin.plant, short_twin.plant.read_log(short_twin.table.iloc[:1])).save(tmp_path / "other")
    with pytest.raises(ao.InputError, match="not an adm1opt observer file"):
        ao.Observer.load(tmp_path / "other")


def test_without_a_network_one_is_trained_once_and_that_is_said(short_twin, monkeypatch):
    monkeypatch.setattr(module, "STEPS", 3)
    said, state = [], torch.get_rng_state()
    fits = [observed(ao.Observer(max_misfit=99, tell=said.append), short_twin, short_twin.table.iloc[:5]) for _ in "ab"]
    assert len(said) == 1 and "Training one" in said[0] and fits[0].table.equals(fits[1].table)
    again = ao.Observer(max_misfit=99).train(short_twin.plant, steps=3)
    assert observed(again, short_twin, short_twin.table.iloc[:5]).table.equals(fits[0].table)
    assert torch.equal(state, torch.get_rng_state())


def test_statistics_come_from_training_series_alone(monkeypatch):
    seen, of = [], Scales.of
    monkeypatch.setattr(Scales, "of", lambda model, ticks, truth: seen.append(truth) or of(model, ticks, truth))
    ao.Observer().train(ao.example_plant(), steps=1)
    training, validation = module._school(ao.example_plant(), 1, 0, "cpu").opening(2)
    assert (
        np.array_equal(seen[0], training.truth)
        and not np.isin(validation.truth[:, 0, 0], training.truth[:, 0, 0]).any()
    )
    assert {*validation.modes} == {*training.modes} and len({*training.modes}) == 4


def test_tuning_draws_it_towards_what_the_pinn_makes_of_the_log(observer):
    twin = ao.twin(ao.example_plant(), "low_high", 5, days=10, step="6h")
    tuned, hindsight = observer.tune(twin.plant, twin.log, steps=100), ao.PINN().estimate(twin.plant, twin.log).table
    before, after = (
        ao.nrmse(own.estimate(twin.plant, twin.log).table, hindsight).median() for own in (observer, tuned)
    )
    assert after < 0.9 * before and len(tuned.network.provenance["tuned"]) == 1
