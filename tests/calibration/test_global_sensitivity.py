import numpy as np
import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.calibration.experiments import Experiment

PLANT = ao.example_plant().updated(feeds={"manure": None, "litter": None})
TIMES = pd.date_range("2026-01-01", periods=4, name="time")
LOG = PLANT.read_log(pd.DataFrame({"maize": [12, 16, 8, 12], "slurry": 30}, TIMES), sensors=False)


@pytest.mark.parametrize("is_given", [False, True])
def test_each_run_is_the_simulation_of_a_plant_with_its_values(is_given):
    initial = ao.steady_state(PLANT, {"maize": 9, "slurry": 30}) if is_given else None
    ranges = {"k_m_ac": (4, 16), "maize.strength": (0.8, 1.25), "buffer": (-1, 1)}
    names = ["S_ac", "Q_ch4", "pH"]
    found = Experiment.prepare(PLANT, LOG, names, ranges, "max", initial).run(np.array([[0.5, 1, 0], [1, 0, 0.75]]))
    for row, values in zip(found, ([8, 1.25, -1], [16, 0.8, 0.5]), strict=True):
        table = ao.simulate(PLANT.with_values(dict(zip(ranges, values, strict=True))), LOG, initial)
        assert row == pytest.approx(table[names].max(), rel=1e-3)


def test_sobol_indices_of_the_ishigami_function(monkeypatch):
    def ishigami(self, shares):
        x, y, z = (2 * np.pi * shares - np.pi).T
        return (np.sin(x) + 7 * np.sin(y) ** 2 + 0.1 * z**4 * np.sin(x))[:, None]

    monkeypatch.setattr(Experiment, "run", ishigami)
    names = ["k_m_ac", "k_m_su", "k_m_aa"]
    found = ao.sobol(PLANT, LOG, "pH", names, samples=4096).loc["pH"].loc[names]
    assert found["first_order"].to_numpy() == pytest.approx([0.314, 0.442, 0], abs=0.02)
    assert found["total"].to_numpy() == pytest.approx([0.558, 0.442, 0.244], abs=0.02)


def test_an_elementary_effect_is_the_change_over_the_whole_range_and_a_seed_repeats():
    ranges = {"maize.strength": (0.9, 1.1), "k_m_su": (25, 35)}
    effects = ao.morris(PLANT, LOG, ["Q_ch4", "S_cat"], ranges, summary="last", trajectories=4)
    low, high = (ao.simulate(PLANT.with_values({"maize.strength": s}), LOG)["Q_ch4"].iloc[-1] for s in (0.9, 1.1))
    assert effects.loc["Q_ch4"].index[0] == "maize.strength"
    assert effects.loc["Q_ch4", "mu"].iloc[0] == pytest.approx(high - low, rel=0.02)
    assert effects.notna().all(axis=None)
    assert effects.equals(ao.morris(PLANT, LOG, ["Q_ch4", "S_cat"], ranges, summary="last", trajectories=4))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outputs": "methane"}, "output 'methane'"),
        ({"parameters": ["k_m_acetate"]}, "k_m_acetate"),
        ({"parameters": []}, "at least one"),
        ({"parameters": ["pH.offset"]}, "sensor's calibration"),
        ({"parameters": {"k_m_ac": (8, 4)}}, "range of k_m_ac"),
        ({"parameters": {"k_m_ac": (-1, 4)}}, "k_m_ac"),
        ({"samples": 1000}, "such as 1024"),
        ({"samples": 2**20}, "the limit is"),
        ({"summary": "median"}, "summary"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ao.InputError, match=message):
        ao.sobol(PLANT, LOG, **{"outputs": "Q_ch4"} | arguments)


@pytest.mark.slow
def test_a_tanks_own_kinetics_act_on_that_tank(site):
    log = site.read_log(
        pd.DataFrame({"maize": 11, "slurry": 20, "recirculation": 12, "chp": 210}, TIMES), sensors=False
    )
    effects = ao.morris(site, log, ["main.S_ac", "post.S_ac"], ["main.k_m_ac", "post.k_m_ac"], trajectories=4)
    assert effects.index.get_level_values("parameter")[[0, 2]].tolist() == ["main.k_m_ac", "post.k_m_ac"]
