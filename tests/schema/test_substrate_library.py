import re
from pathlib import Path

import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.adm1da.acid_base import T_STANDARD, Solution
from adm1opt.adm1da.feedstock import methane_potential
from adm1opt.dae.equations import NUMPY
from adm1opt.files import data_folder, read_shipped
from adm1opt.schema.substrates import compute_contents, get_analysis, read_analyses, read_library, resolve

TYPICAL = read_shipped("models", "typical_substrates")


def test_the_library_is_large_and_the_manual_lists_it():
    manual = (Path(__file__).parents[2] / "docs" / "plant-file.md").read_text(encoding="utf-8")
    assert len(read_analyses()) == len(TYPICAL) + len(read_shipped("models", "substrates")) >= 35
    assert [name for name in read_library() if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("name", TYPICAL)
def test_each_substrate_gives_the_methane_of_its_source(name):
    entry = TYPICAL[name]
    analysis = get_analysis(name)
    assert methane_potential(analysis) == pytest.approx(entry["BMP"], rel=0.005)
    if per_tonne := re.search(r"(\d+) m³/t", entry["source"]):
        contents = compute_contents(analysis)
        found = methane_potential(analysis) * contents.volatile / contents.density
        assert found == pytest.approx(int(per_tonne[1]), rel=0.01)


def test_each_substrate_cites_sources_that_the_file_lists():
    text = (data_folder("models") / "typical_substrates.toml").read_text(encoding="utf-8")
    listed = set(re.findall(r"^# (\S+(?: \S+)?)  +\S", text, re.M))
    cited = {re.search(r": ([^,]+)", claim)[1] for entry in TYPICAL.values() for claim in entry["source"].split(";")}
    assert cited == listed


@pytest.mark.parametrize("name", TYPICAL)
def test_each_inlet_is_neutral_and_has_a_possible_cod(name):
    analysis = get_analysis(name)
    inlet, density, _, volatile = compute_contents(analysis)
    assert min(value for state, value in inlet.items() if state != "S_an") >= 0 and 900 < density < 1600
    assert Solution.from_temperature(T_STANDARD, 10**-analysis.pH, NUMPY).imbalance(inlet) == pytest.approx(0, abs=1e-6)
    cod = sum(value for state, value in inlet.items() if state.startswith("X_") or state == "S_I")
    assert 1.06 < cod / volatile < 2.9  # between glucose and fat


@pytest.mark.slow
def test_a_digester_lives_on_slurry_with_all_of_them():
    feeds = {name: {"substrate": name, "unit": "t/d"} for name in ("cattle_manure", "water", *TYPICAL)}
    tank = {"liquid_volume_m3": 3000, "gas_volume_m3": 400, "temperature_c": 39}
    plant = ao.Plant.from_dict({"digester": tank, "feeds": feeds})
    diet = dict.fromkeys(TYPICAL, 0.3) | {"cattle_manure": 30, "water": 30}  # the water keeps ammonia from inhibiting
    fed = pd.DataFrame(diet, pd.date_range("2026-01-01", periods=2))
    last = ao.simulate(plant, plant.read_log(fed.rename_axis("time"))).iloc[-1]
    potential = sum(
        diet[name] * feed.contents.volatile / feed.density * methane_potential(feed.analysis)
        for name, feed in plant.feeds.items()
        if name != "water"
    )
    assert last["FOS_TAC"] < 0.3 and 0.75 < last["Q_ch4"] / potential < 1


def test_a_typical_substrate_can_be_the_pattern_of_ones_own():
    figures = {"TS_percent": 20, "VS_percent_of_TS": 90, "methane_L_per_kg_VS": 400, "like": "food_waste"}
    analysis = resolve(figures, Path())
    assert methane_potential(analysis) == pytest.approx(400) and analysis.pH == TYPICAL["food_waste"]["pH"]
