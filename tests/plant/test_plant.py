import pickle
import subprocess
import sys
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adm1opt.adm1da.parameters import KINETICS
from adm1opt.errors import InputError
from adm1opt.plant.plant import Plant
from adm1opt.schema.substrates import get_analysis, read_substrate, to_entry
from adm1opt.schema.units import format_duration, parse_duration

FILE = """
format = 1
[digester]
liquid_volume_m3 = 1200
gas_volume_m3 = 216
temperature_c = 42
[feeds]
maize = { substrate = "maize_silage_milk_ripeness", unit = "t/d" }
grass = { substrate = "grass.yaml", unit = "kg", period = "15min", column = "Pump 2" }
[sensors]
pH = {}
FOS = { measures = "VFA", unit = "mg/L", rel_std = 0.08 }
[estimate]
parameters = ["k_m_ac", "maize.strength", "kinetics", "pH.offset"]
std = { k_m_ac = 0.5, kinetics = 0.2, pH.offset = 0.1 }
[prior]
history = [{ days = 120, feed = { maize = 12.0 } }]
state = { S_IN = { value = 0.2, std = 0.01 } }
"""
GRASS = to_entry(get_analysis("grass_silage"))
YAML = "name: Grass\nBMP: 338\n" + "".join(f"{key}: {value:e}\n" for key, value in GRASS.items())
TOML = "MP_LI = 0.65\n" + "".join(f"{key} = {value}\n" for key, value in GRASS.items())
XML = "<substrate>" + "".join(f'<param name="{key}" value="{value}"/>' for key, value in GRASS.items()) + "</substrate>"


@pytest.fixture
def loaded(write):
    write(YAML, "grass.yaml")
    return Plant.load(write("\ufeff" + FILE, "plant.toml"))


def test_a_file_is_resolved(loaded):
    maize, grass = loaded.feeds.values()
    assert (maize.column, maize.rel_std, maize.is_amount) == ("maize", 0.05, False)
    assert (grass.column, grass.period, grass.is_amount) == ("Pump 2", timedelta(minutes=15), True)
    assert grass.to_model == pytest.approx(1 / 1134.1101331147)
    assert [(sensor.measures, sensor.std, sensor.rel_std) for sensor in loaded.sensors.values()] == [
        ("pH", 0.05, 0),
        ("VFA", 0, 0.08),
    ]
    assert loaded.estimate.parameters[:2] == ("k_m_ac", "maize.strength")
    assert len(loaded.estimate.parameters) == len(KINETICS) + 2
    assert loaded.estimate.std == {**dict.fromkeys(KINETICS, 0.2), "k_m_ac": 0.5, "pH.offset": 0.1}
    assert loaded.flows(loaded.prior.history[0].feed) == pytest.approx([12000 / 1133.91221324062, 0])
    assert loaded.prior.state["S_IN"].value == 0.2


def test_a_saved_plant_needs_no_other_file(loaded, tmp_path_factory):
    fitted = loaded.with_values({"k_m_ac": 6.5, "grass.strength": 0.9, "FOS.offset": -20})
    path = tmp_path_factory.mktemp("elsewhere") / "fitted.toml"
    fitted.save(path)
    again = Plant.load(path)
    assert again == fitted == pickle.loads(pickle.dumps(fitted)) != loaded
    assert hash(again) == hash(fitted)
    assert [again.value(name) for name in ("k_m_ac", "grass.strength", "FOS.offset", "Y_ac")] == [6.5, 0.9, -20, 0.05]


def test_updates_merge_and_defaults_follow_them(plant):
    changed = plant.updated(
        sensors={"Q_gas": None, "pH": {"measures": "CH4", "unit": "ppm"}}, estimate={"parameters": []}
    )
    assert list(changed.sensors) == ["pH"]
    assert changed.sensors["pH"].std == pytest.approx(10_000)
    assert (changed.unknowns, plant.listed_unknowns) == ((), KINETICS)


@pytest.mark.parametrize(
    ("measures", "unit", "scale"),
    [
        *[("Q_gas", unit, 1 / 24) for unit in ("m3/h", "m³/h", "Nm3/h", "m^3 / hour", "m3 h-1")],
        *[("Q_gas", unit, 1 / 1440 / 0.3048**3) for unit in ("ft3/min", "ft³/min", "cfm", "SCFM")],
        ("Q_gas", "L/h", 1000 / 24),
        ("VFA", "mg/L", 1000),
        ("TAC", "g/l", 1),
        ("TS", "g/kg", 10),
        ("CH4", "Vol.-%", 1),
        ("p_h2", "mbar", 1000),
        ("S_IN", "mmol/L", 1000),
        ("pH", "-", 1),
    ],
)
def test_sensor_units(plant, measures, unit, scale):
    assert plant.updated(sensors={"x": {"measures": measures, "unit": unit}}).sensors["x"].scale == pytest.approx(scale)


@pytest.mark.parametrize(
    ("unit", "to_m3", "is_amount"),
    [("kg/h", 0.024, False), ("gpd", 0.003785411784, False), ("g", 1e-6, True), ("L", 1e-3, True), ("m³", 1, True)],
)
def test_feed_units(plant, unit, to_m3, is_amount):
    feed = plant.updated(feeds={"slurry": {"unit": unit}}).feeds["slurry"]
    assert (feed.to_model, feed.is_amount) == (pytest.approx(to_m3), is_amount)


@settings(derandomize=True, max_examples=50, database=None)
@given(st.integers(1, 366 * 86400))
def test_durations_survive_being_written(seconds):
    assert parse_duration(format_duration(timedelta(seconds=seconds))) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "format 2 is newer"),
        ({"sensor": {}}, "unknown key 'sensor'; did you mean 'sensors'"),
        ({"digester": {"temperature": 3}}, "digester: unknown key 'temperature'; did you mean 'temperature_c'"),
        ({"digester": {"temperature_c": 311}}, "digester.temperature_c: should be less than or equal to 70, not 311"),
        ({"digester": {"gas_volume_m3": None}}, "digester.gas_volume_m3 is missing"),
        ({"digester": {"gas_volume_m3": True}}, "should be a number, not true"),
        ({"parameters": {"km_ac": 1}}, "did you mean 'k_m_ac'"),
        ({"parameters": {"k_m_ac": float("inf")}}, "parameters.k_m_ac: should be a finite number"),
        ({"parameters": {"Y_ac": 1}}, "Y_ac is a yield"),
        ({"feeds": {"slurry": None}}, "at least one"),
        ({"feeds": {"slurry": 3}}, "feeds.slurry: should be a table"),
        ({"feeds": {"slurry": {"substrate": "cow_manure"}}}, "unknown substrate 'cow_manure'; did you mean"),
        ({"feeds": {"slurry": {"substrate": "absent.xml"}}}, "absent.xml: cannot be read"),
        ({"feeds": {"slurry": {"substrate": {"TS": 80}}}}, "feeds.slurry.substrate: the analysis lacks NH4"),
        ({"feeds": {"slurry": {"unit": "bar"}}}, "neither a mass or volume"),
        ({"feeds": {"slurry": {"unit": "9**9**9**9"}}}, "unknown unit"),
        ({"feeds": {"slurry": {"period": 15}}}, "feeds.slurry.period: should be a duration"),
        ({"feeds": {"slurry": {"column": "Time"}}}, "is the log's time"),
        ({"sensors": {"Qch4": {}}}, "sensors.Qch4.measures: unknown quantity 'Qch4'; did you mean 'Q_ch4'"),
        ({"sensors": {"pH": {"unit": "mg/L"}}}, "does not suit pH"),
        ({"sensors": {"pH": {"std": 0}}}, "no sensor is exact"),
        ({"log": {"zone": "Europe/Berln"}}, "did you mean 'Europe/Berlin'"),
        ({"log": {"time_format": "DD.MM.YYYY"}}, "log.time_format: should be"),
        ({"log": {"encoding": "hex"}}, "unknown encoding"),
        ({"estimate": {"parameters": ["slury.strength"]}}, "estimate: .* did you mean 'slurry.strength'"),
        ({"prior": {"history": [{"days": 9, "feed": {"slury": 1}}]}}, "prior.history: unknown feed"),
        ({"prior": {"state": {"S_IN": {"value": 0, "rel_std": 0.1}}}}, "prior.state.S_IN: no value is exact"),
    ],
)
def test_mistakes_name_the_key(plant, change, message):
    with pytest.raises(InputError, match=f"^plant: .*{message}"):
        plant.updated(**change)


@pytest.mark.parametrize("feed", [{"slury": 1}, {"slurry": -1}, {"slurry": float("nan")}])
def test_flows_are_checked(plant, feed):
    with pytest.raises(InputError, match="slurry"):
        plant.flows(feed)


@pytest.mark.parametrize(("name", "text"), [("a.yaml", YAML), ("a.TOML", TOML.replace(" ", "\u00a0")), ("a.xml", XML)])
def test_substrate_files(write, name, text):
    assert read_substrate(write(text, name)) == get_analysis("grass_silage")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", YAML + "TS: 3\n", "'TS' is given twice"),
        ("a.yaml", YAML + "rho_CH: 3\n", "did you mean 'roh_CH'"),
        ("a.yaml", YAML + "M_Sac: !!python/object/apply:print [1]\n", "single value at line 17"),
        ("a.yaml", "TS: [", "as YAML: .* at line 1"),
        ("a.yaml", "[" * 5000, "nested more than"),
        ("a.toml", "a = " + "[" * 20 + "]" * 20, "nested more than"),
        ("a.toml", "#" * 300_000, "larger than the limit"),
        ("a.toml", "# 35 °C".encode("cp1252"), "the analysis lacks TS"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "cannot be read as XML"),
        ("a.xml", XML.replace("341.0", "high"), "TS: should be a valid number, not 'high'"),
        ("a.json", "{}", "unknown file type"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_bad_substrate_files(write, name, content, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_substrate(write(content, name))


def test_plain_units_need_no_slow_import(plant, tmp_path):
    plant.save(tmp_path / "plant.toml")
    script = (
        "import sys; from adm1opt.plant.plant import Plant; Plant.load(sys.argv[1]);"
        "print({'pint', 'yaml', 'openpyxl', 'defusedxml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "plant.toml"], text=True) == "set()\n"
