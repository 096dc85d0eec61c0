import tomllib

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao


def make_table(levels):
    rng = np.random.default_rng(0)
    columns = {heading: level * rng.normal(1, 0.01, 30) for heading, level in levels.items()}
    return pd.DataFrame({"Datum": pd.date_range("2026-01-01", periods=30), **columns})


def draft(levels, **options):
    return ao.Plant.from_dict(tomllib.loads(ao.draft(make_table(levels), volume=1900, temperature=41, **options)))


FARM = {
    **{"Maissilage F1 [t]": 10, "Maissilage F2 [t]": 11, "Rindergülle F1 [m³]": 12, "Rindergülle F2 [m³]": 12},
    **{"pH Fermenter 1": 7.6, "pH Fermenter 2": 7.5, "pH Nachgärer": 7.9, "Temperatur Nachgärer [°C]": 38},
    **{"TS Gärrestlager [%]": 6, "Rezirkulat [m³]": 20, "Füllstand Gasspeicher [%]": 50, "CH4 [%]": 52},
    **{"BHKW 1 [kWh]": 6000, "BHKW 2 [kWh]": 5000, "BHKW Wärme [kWh]": 5000, "BHKW 1 Betriebsstunden": 22},
    **{"Fackel [m³]": 10, "Temperatur Gasspeicher [°C]": 24},
}


def test_a_german_log_gives_every_tank_and_the_equipment():
    plant = draft(FARM)
    overflows = {"digester1": "post", "digester2": "post", "post": "storage", "storage": None}
    assert dict(plant.topology.overflows) == overflows
    assert list(plant.feed_tanks.values()) == ["digester1", "digester2"] * 2
    read = ["digester1.pH", "digester2.pH", "post.pH", "storage.TS", "store_level", "store_CH4"]
    assert list(plant.sensor_outputs.values()) == read
    assert plant.topology.pumps == (("Rezirkulat", "post", "digester1"),)
    assert (list(plant.engines), list(plant.flares)) == (["BHKW_1", "BHKW_2"], ["Fackel"])
    assert list(plant.conditions) == ["post.temperature", "store_temperature"]
    assert not ao.check(plant, plant.read_log(make_table(FARM))).mistakes


def test_one_digester_of_a_plant_can_be_drafted_alone():
    plant = draft(FARM, tank=2)
    assert plant.is_one_tank and list(plant.feeds) == ["Maissilage_F2", "Rinderguelle_F2"]


def test_headings_without_units_are_guessed_and_a_bare_level_is_only_offered():
    levels = {"maize": 12, "recirculation": 15, "chp": 250, "level": 50, "pH": 7.6, "TS_post": 6}
    plant = draft(levels)
    assert (plant.streams["recirculation"].unit, plant.engines["chp"].unit) == ("m3/d", "kW")
    assert list(plant.sensor_outputs.values()) == ["main.pH", "post.TS"]
    assert '# level = { measures = "store_level" }' in ao.draft(make_table(levels))


def test_an_engine_beside_a_gas_meter_is_of_no_use_without_a_level():
    assert draft({"Mais [t]": 12, "Biogas [m³/d]": 2400, "BHKW [kW]": 220}).is_one_tank


@pytest.mark.parametrize(
    ("columns", "engines"),
    [
        ({"BHKW 1 [kW]": 110, "BHKW 2 [kW]": 110, "BHKW gesamt [kW]": 220}, ["BHKW_1", "BHKW_2"]),
        ({"BHKW Arbeit [kWh]": 5280, "BHKW Leistung [kW]": 220}, ["BHKW_Leistung"]),
        ({"Stromproduktion [kWh]": 5280}, ["Stromproduktion"]),
    ],
)
def test_each_engines_power_is_counted_once(columns, engines):
    assert list(draft({"Mais [t]": 12, "Füllstand Gasspeicher [%]": 50, **columns}).engines) == engines
