import tomllib

import numpy as np
import pytest

import adm1opt as ao
from adm1opt.estimation.plausibility import check_log


def test_a_draft_reads_a_german_export_as_the_true_plant_file_does(short_twin, tmp_path):
    names = {
        **{"maize": "Maissilage", "manure": "Rindermist", "litter": "HTK", "slurry": "Gülle"},
        **{"biogas": "Gasmenge", "methane": "CH4", "pH": "pH-Wert", "TS": 'TS "Fermenter"'},
    }
    table = short_twin.table.rename(columns=names).assign(H2S=120.0, Temperatur=40.0)
    table.insert(0, "Uhrzeit", table.index.strftime("%H:%M"))
    header, rows = (
        table.set_axis(table.index.strftime("%d.%m.%Y").rename("Datum")).to_csv(sep=";", decimal=",").split("\n", 1)
    )
    units = ";;t/d;t/d;t/d;t/d;Nm³/h;Vol.-%;;%;ppm;°C"
    (tmp_path / "log.csv").write_text(f"BGA Export\n\n{header}\n{units}\n{rows}", encoding="cp1252")

    text = ao.draft(tmp_path / "log.csv", volume=1500, encoding="cp1252")
    plant = ao.Plant.from_dict(tomllib.loads(text))
    log = plant.read_log(tmp_path / "log.csv")
    assert log.feed.values[:, :4] == pytest.approx(short_twin.log.feed.values) and 'Not used: "H2S"' in text
    assert [(s.measures, s.scale) for s in plant.sensors.values()] == [
        (s.measures, s.scale) for s in short_twin.plant.sensors.values()
    ]
    assert plant.digester.temperature_c == 40 and not ao.check(plant, log).mistakes


def test_a_draft_guesses_the_gas_unit_from_the_feed_and_never_the_volume(short_twin):
    text = ao.draft(short_twin.table)
    assert tomllib.loads(text)["sensors"]["biogas"]["unit"] == "m3/h"
    with pytest.raises(ao.InputError, match="liquid_volume_m3 is missing"):
        ao.Plant.from_dict(tomllib.loads(text))
    counting = ao.draft(short_twin.table.assign(biogas=np.cumsum(short_twin.table["biogas"])))
    assert tomllib.loads(counting)["sensors"]["biogas"] == {"measures": "Q_gas", "counter": True, "unit": "m3"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sensors": {"biogas": {"unit": "m3/d"}}}, "biogas is about .* but this feed gives"),
        ({"sensors": {"biogas": {"unit": "m3/min"}}}, "biogas reads about"),
        ({"feeds": {name: {"unit": "kg/d"} for name in ("maize", "manure", "litter", "slurry")}}, "biogas is about"),
        ({"feeds": {name: {"unit": "t/h"} for name in ("maize", "manure", "litter", "slurry")}}, "check .* units"),
        ({"digester": {"liquid_volume_m3": 1.5}}, "retention time"),
        ({"sensors": {"TS": {"unit": "ppm"}}}, "TS reads about"),
        ({"sensors": {"pH": {"column": "biogas"}}}, "pH reads about"),
    ],
)
def test_a_likely_unit_mistake_stops_an_estimate_before_it_starts(short_twin, changes, message):
    plant = short_twin.plant.updated(**changes)
    log = plant.read_log(short_twin.table)
    assert ao.check(plant, log).mistakes and not ao.check(short_twin.plant, short_twin.log).mistakes
    with pytest.raises(ao.InputError, match=message):
        ao.UKF().estimate(plant, log)
    check_log(plant.updated(log={"check_units": False}), log, log.readings)


def test_a_draft_leaves_out_what_only_sounds_like_the_digesters(short_twin):
    headings = ["Gas temp [°C]", "CH4 BHKW [kW]", "TAC [mmol/L]", "Außentemperatur", "Heating water", "pH Gülle"]
    drafted, plain = (
        tomllib.loads(ao.draft(short_twin.table.assign(**more))) for more in (dict.fromkeys(headings, 12.0), {})
    )
    assert drafted == plain
