"""A quantity that has a formula of its own, which is how a new kind of sensor is added."""

import pytest

import adm1opt as ao
from adm1opt.adm1da.quantities import QUANTITIES

pytestmark = pytest.mark.usefixtures("quick_start")


def test_a_plant_works_out_exactly_its_quantities():
    plain = ao.example_plant()
    sensors = {"butyric": {"measures": "butyrate"}, "titrator": {"measures": "FOS"}}
    for plant, absent in ((plain, {"butyrate", "FOS", "FOS_TAC_titrated"}), (plain.updated(sensors=sensors), set())):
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
