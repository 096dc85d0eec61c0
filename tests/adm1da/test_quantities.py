"""A quantity that has a formula of its own, which is how a new kind of sensor is added."""

import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.adm1da.analyses import volatile_solids
from adm1opt.adm1da.quantities import QUANTITIES
from adm1opt.adm1da.species import ORGANIC

pytestmark = pytest.mark.usefixtures("quick_start")


def test_a_plant_works_out_exactly_its_quantities():
    plain = ao.example_plant()
    optional = {"butyrate", "COD", "SCOD", "VS_reduction", "FOS"}
    every = plain.updated(sensors={name: {} for name in optional})
    for plant, absent in ((plain, optional | {"FOS_TAC_titrated"}), (every, set())):
        twin = ao.twin(plant, "stable_low", days=1)
        outputs = ao.UKF().setup(twin.plant, twin.log).model.output_names
        assert (
            set(QUANTITIES) - set(outputs)
            == set(QUANTITIES) - set(plant.list_quantities(""))
            == absent | {"store_level"}
        )


def test_a_sensor_of_butyrate_is_simulated_and_estimated_in_its_own_unit():
    plant = ao.example_plant().updated(sensors={"butyric": {"measures": "butyrate", "unit": "mmol/L", "rel_std": 0.01}})
    twin = ao.twin(plant, "stable_low", days=1)
    read = twin.table["butyric"].dropna()
    assert read.to_numpy() == pytest.approx(1000 / 160 * twin.truth["S_bu"][read.index].to_numpy(), rel=0.04)
    fit = ao.UKFSmoother().estimate(twin.plant, twin.log)
    assert fit["butyrate"].to_numpy() == pytest.approx(0.55 * fit["S_bu"].to_numpy(), rel=1e-6)
    assert fit["S_bu"][read.index].to_numpy() == pytest.approx(twin.truth["S_bu"][read.index].to_numpy(), rel=0.05)


def test_a_quantity_without_its_sensor_is_refused():
    with pytest.raises(ao.InputError, match="only for a plant that has a sensor for it"):
        ao.example_plant().updated(prior={"state": {"butyrate": {"value": 0.01, "rel_std": 0.1}}})


def test_cod_and_vs_reduction_close_their_balances_at_a_steady_state():
    sensors = {"COD": {"unit": "mg O2/L"}, "SCOD": {}, "VS_reduction": {}}
    plant = ao.example_plant().updated(feeds={"manure": None, "litter": None}, sensors=sensors)
    rates = {"maize": 12, "slurry": 30}
    times = pd.date_range("2026-01-01", periods=2, name="time")
    row = ao.simulate(plant, plant.read_log(pd.DataFrame(rates, times), sensors=False)).iloc[-1]
    fed = sum(flow * pd.Series(feed.inlet) for flow, feed in zip(plant.flows(rates), plant.feeds.values(), strict=True))
    outflow = volatile_solids(fed) / row["VS_fed"]  # Less leaves than is fed, since some becomes gas.
    assert outflow == pytest.approx(plant.flows(rates).sum(), rel=0.15)
    assert row["VS_reduction"] == pytest.approx(100 * (1 - outflow * 10 * row["VS"] / volatile_solids(fed)))
    assert fed[list(ORGANIC)].sum() == pytest.approx(outflow * row["COD"] + row["Q_ch4"] / 0.35, rel=0.005)
    assert row["COD_predicted"] == pytest.approx(1000 * row["COD"]) and row["VFA"] < row["SCOD"] < row["COD"] / 2
