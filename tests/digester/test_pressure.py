import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import adm1opt as ao

FEED = {"maize": 6.0, "slurry": 10.0}
STEAM_BAR = {35: 0.0563, 42: 0.0821}  # from steam tables


def plant_with(**tank):
    return ao.example_plant().updated(digester=tank)


@pytest.mark.parametrize("celsius", STEAM_BAR)
@pytest.mark.parametrize(
    ("tank", "bar", "times"),
    [
        ({"convention": "conservative"}, 1.013, 1),
        ({"convention": "pyadm1ode"}, 1.013, 2),
        ({"convention": "conservative", "pressure_bar": 0.8}, 0.8, 1),
        ({"convention": "pyadm1ode", "pressure_bar": 1.5}, 1.5, 1),
    ],
)
def test_only_pyadm1ode_takes_water_vapour_off_twice(celsius, tank, bar, times):
    state = ao.steady_state(plant_with(temperature_c=celsius, **tank), FEED)
    assert state["p_total"] + times * STEAM_BAR[celsius] == pytest.approx(bar, abs=2e-3)


@pytest.mark.parametrize("bar", [0.6, 3.0])
def test_twins_and_estimators_have_the_stated_pressure(bar, quick_start):
    twin = ao.twin(plant_with(pressure_bar=bar, temperature_c=42), "stable_low", days=1)
    fit = ao.UKF().estimate(twin.plant, twin.log)
    assert np.append(twin.truth["p_total"], fit["p_total"]) == pytest.approx(bar - STEAM_BAR[42], abs=2e-3)
    assert fit["pH"].iloc[-1] == pytest.approx(twin.truth["pH"].iloc[-1], abs=0.03)


def test_a_block_has_the_stated_pressure():
    now, m = ao.Snapshot.steady(plant_with(pressure_bar=1.3, temperature_c=42), FEED), pyo.ConcreteModel()
    m.tank = now.block()
    found = pd.Series({name: pyo.value(m.tank.output[name]) for name in ("p_total", "S_hco3", "S_ac")})
    assert found["p_total"] == pytest.approx(1.3 - STEAM_BAR[42], abs=2e-3)
    assert found.to_numpy() == pytest.approx([now.state[name] for name in found.index], rel=5e-3)
