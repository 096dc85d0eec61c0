import re
import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.digester.unit_checks import check_log
from adm1opt.drafting import vocabulary
from adm1opt.drafting.headings import Heading
from adm1opt.schema.columns import normalise_name
from adm1opt.schema.documents import merge_tables
from adm1opt.schema.substrates import read_library

WORDS = [
    "pH",
    "Gas",
    "Mais",
    "FOS",
    "Temp",
    "TS",
    "CH4",
    "F2",
    "[t/d]",
    "(m3)",
    "%",
    "[°C]",
    "[g/L]",
    "=",
    '"',
    "#",
    "[",
]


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
    headings = ["Gas temp [°C]", "CH4 BHKW [kW]", "TAC [NTU]", "Außentemperatur", "Heating water", "pH Gülle"]
    drafted, plain = (
        tomllib.loads(ao.draft(short_twin.table.assign(**more))) for more in (dict.fromkeys(headings, 12.0), {})
    )
    assert drafted == plain


def make_table(columns, days=30):
    """Daily rows that scatter by 1% about each column's value."""
    rng = np.random.default_rng(0)
    times = pd.date_range("2026-03-01", periods=days, name="time")
    return pd.DataFrame({name: value * rng.normal(1, 0.01, days) for name, value in columns.items()}, times)


def load(*logs, **options):
    """A draft's plant, after it has read its logs, and its text."""
    text = ao.draft(*logs, **{"volume": 2500} | options)
    plant = ao.Plant.from_dict(merge_tables({"digester": {"temperature_c": 40}}, tomllib.loads(text)))
    plant.read_log(*logs)
    return plant, text


def find(entries, column):
    return next(entry for entry in entries.values() if entry.column == column)


def find_line(text, column):
    (line,) = (
        line for line in text.splitlines() if f'"{column}"' in line or re.match(rf"(# )?{re.escape(column)} =", line)
    )
    return line


BASE = {"Onions [t/d]": 10}


@pytest.mark.parametrize(
    ("heading", "substrate", "unit"),
    [
        ("Wholecrop", "cereal_gps_silage", "t/d"),
        ("Whey", "whey", "t/d"),
        ("Potatoes", "potatoes", "t/d"),
        ("FYM", "cattle_manure_solid", "t/d"),
        ("Fodder Beet (t)", "fodder_beet", "t"),
        ("Maize silage (t FM/d)", "maize_silage_milk_ripeness", "t/d"),
        ("Feed maize [tonnes]", "maize_silage_milk_ripeness", "tonnes"),
        ("MaizeSilage_kg_d", "maize_silage_milk_ripeness", "kg/d"),
        ("Dairy manure, gal", "cattle_manure", "gal"),
        ("Pig slurry m3/day", "swine_manure", "m3/day"),
        ("Broiler litter (t per day)", "broiler_litter", "t per day"),
        ("Gülle (m3 pro h)", "cattle_manure", "m3 pro h"),
        ("Food waste (fresh) [t]", "food_waste", "t"),
        ("Primary sludge flow (gpd)", "primary_sludge", "gpd"),
        ("V-TWAS_gal", "activated_sludge", "gal"),
        ("Wheat straw [kg]", "cereal_straw", "kg"),
        ("Sugar beet pulp [t]", "sugar_beet_pulp", "t"),
        ("Maissilage in t", "maize_silage_milk_ripeness", "t"),
        ("Rindergülle [m³/Tag]", "cattle_manure", "m³/Tag"),
        ("Schweinemist (to)", "swine_manure_solid", "to"),
        ("Zuckerrüben [t/d] Fermenter", "sugar_beet", "t/d"),
        ("Roggen-GPS [t]", "cereal_gps_silage", "t"),
        ("Getreideschrot [kg]", "cereal_grain", "kg"),
        ("Grassilage (t FM)", "grass_silage", "t"),
        ("Speisereste m³", "food_waste", "m³"),
        ("Primärschlamm [m³/d]", "primary_sludge", "m³/d"),
        ("ÜSS [m³/d]", "activated_sludge", "m³/d"),
        ("Pferdemist_t", "horse_manure", "t"),
        ("Dairy cow slurry fed [m3]", "cattle_manure", "m3"),
        ("Mais Silo 2 [t]", "maize_silage_milk_ripeness", "t"),
        ("Grease trap waste (gal)", "grease_trap_waste", "gal"),
        ("Raw sludge (gal)", "sewage_sludge", "gal"),
        ("Food waste slurry [t]", "food_waste", "t"),
        ("Whole crop rye [t]", "cereal_gps_silage", "t"),
        ("NaOH [kg]", "sodium_hydroxide", "kg"),
    ],
)
def test_a_feed_is_recognised(heading, substrate, unit):
    feed = find(load(make_table(BASE | {heading: 5}))[0].feeds, heading)
    assert (feed.substrate, feed.unit) == (substrate, unit)


def test_every_substrate_is_recognised_by_its_name_and_every_guess_is_in_the_library():
    assert set(vocabulary.SUBSTRATES) <= set(read_library())
    assert [name for name in read_library() if Heading.parse(name).substrate != name] == []


@pytest.mark.parametrize(
    ("heading", "value", "quantity", "in_its_unit"),
    [
        ("2Q1 [pH]", 7.4, "pH", 7.4),
        ("pH-Wert Fermenter [-]", 7.4, "pH", 7.4),
        ("Digester pH (s.u.)", 7.4, "pH", 7.4),
        ("AIT-301 pH", 7.4, "pH", 7.4),
        ("Digester effluent pH", 7.4, "pH", 7.4),
        ("DM%", 8, "TS", 8),
        ("Q gas [m³ i.N./h]", 50, "Q_gas", 1200),
        ("pH level", 7.4, "pH", 7.4),
        ("2X11Q3 [V% CH4]", 52, "CH4", 52),
        ("Biogas [% CO2]", 45, "CO2", 45),
        ("CH₄ (Vol.-%)", 52, "CH4", 52),
        ("Methangehalt Rohgas %", 52, "CH4", 52),
        ("methane", 0.52, "CH4", 52),
        ("Methane (m3/hr)", 20, "Q_ch4", 480),
        ("GasFlow_m3h", 50, "Q_gas", 1200),
        ("Gasproduktion [Nm³/h]", 50, "Q_gas", 1200),
        ("Faulgas in m³", 900, "Q_gas", 900),
        ("Digester gas (cfm)", 10, "Q_gas", 407.8),
        ("FOS [mg/l]", 2500, "FOS", 2.5),
        ("FOS (mg HAc/L)", 2500, "FOS", 2.5),
        ("FOS/TAC", 0.25, "FOS_TAC_titrated", 0.25),
        ("FOS_TAC", 0.25, "FOS_TAC_titrated", 0.25),
        ("FOS-TAC-Wert [-]", 0.25, "FOS_TAC_titrated", 0.25),
        ("VFA:Alk ratio", 0.25, "FOS_TAC", 0.25),
        ("Volatile acids (mg/L as HAc)", 300, "VFA", 0.3),
        ("Essigsäureäquivalent [g/l]", 1.5, "VFA", 1.5),
        ("VA (mg/L)", 150, "VFA", 0.15),
        ("VA/Alk", 0.04, "FOS_TAC", 0.04),
        ("CH4 raw biogas [%]", 52, "CH4", 52),
        ("Essigsäure", 800, "acetate", 0.8),
        ("Propionic acid mg/L", 100, "propionate", 0.1),
        ("Alkalinity (mg/L as CaCO3)", 5000, "TAC", 5),
        ("TAC [mg CaCO3/l]", 12000, "TAC", 12),
        ("NH4-N [g/L]", 2.5, "NH4_N", 2.5),
        ("Ammonia (mg N/L)", 2500, "NH4_N", 2.5),
        ("Ammoniumstickstoff", 2500, "NH4_N", 2.5),
        ("TS [% FM]", 8, "TS", 8),
        ("TS-Gehalt [g/kg]", 80, "TS", 8),
        ("Total solids (g/L)", 80, "TS", 8),
        ("oTS [% FM]", 6, "VS", 6),
        ("S_ac [g COD/L]", 0.3, "S_ac", 0.3),
        ("S_IN", 0.15, "S_IN", 0.15),
    ],
)
def test_a_sensor_is_recognised(heading, value, quantity, in_its_unit):
    sensor = find(load(make_table(BASE | {heading: value}))[0].sensors, heading)
    assert sensor.measures == quantity and value / sensor.scale == pytest.approx(in_its_unit, rel=0.03)


@pytest.mark.parametrize(
    ("heading", "value", "reason"),
    [
        ("pH Nachgärer", 7.9, "another tank"),
        ("pH (post-digester)", 7.9, "another tank"),
        ("Secondary digester VFA [mg/L]", 200, "another tank"),
        ("TS Gärrestlager [%]", 6, "another tank"),
        ("pH Hydrolyse", 5.8, "another tank"),
        ("Temp NG [°C]", 39, "another tank"),
        ("Mais Nachgärer [t]", 1, "another tank"),
        ("Außentemperatur", 31, "air"),
        ("Temperature (C)", 21, "air"),
        ("T_ambient [°C]", 33, "air"),
        ("Gas temp [°C]", 36, "the gas's"),
        ("Gastemperatur", 36, "the gas's"),
        ("Vorlauftemperatur Heizung", 55, "heating"),
        ("Gasdruck [mbar]", 3, "pressure"),
        ("Biogas (mbar)", 3, "pressure"),
        ("GasPressure", 3, "pressure"),
        ("Gasspeicher [m³]", 500, "stock"),
        ("Gas storage", 500, "another tank"),
        ("Füllstand Gülle [m3]", 50, "level"),
        ("Maize delivered [t]", 50, "delivery"),
        ("Gas to flare [m3/h]", 5, "used"),
        ("Erdgas [m3]", 500, "used"),
        ("Gas BHKW 1 [m3/h]", 50, "used"),
        ("CH4 [kW]", 500, "unit"),
        ("Gasertrag [m3/t]", 180, "unit"),
        ("H2S Biogas [ppm]", 100, "no sensor"),
        ("Biogas [% O2]", 0.3, "no sensor"),
        ("Influent pH", 6.9, "inflow"),
        ("pH Zulauf", 6.9, "inflow"),
        ("pH_in", 6.9, "inflow"),
        ("Feed TS (%)", 9, "inflow"),
        ("TS Gülle [%]", 8, "inflow"),
        ("Onions DM %", 12, "inflow"),
        ("Cake TS %", 22, "another place"),
        ("Effluent pH", 7.2, "another place"),
        ("Gas dome height", 3, "another place or quantity"),
        ("Oil temp", 45, "another place"),
        ("oTS/TS %", 7.5, "ratio"),
        ("Slurry tank [m3]", 900, "stock"),
        ("Methanol dosing [L]", 30, "name its substrate"),
        ("pH Sollwert", 7.5, "setting"),
        ("Maize setpoint [t/d]", 9, "setting"),
        ("VS destruction %", 12, "computed"),
        ("Rezirkulat [m3]", 20, "return"),
        ("Maize [mt/d]", 10, "several meanings"),
        ("Maize (tons)", 10, "several meanings"),
        ("VFA [gr/L]", 2, "several meanings"),
        ("Biogas [kft3/d]", 50, "several meanings"),
        ("Mais (Schaufeln)", 10, "unknown unit"),
        ("Maize [%]", 30, "neither a mass"),
        ("Mais [t TM/d]", 3, "dry matter"),
        ("Mais [t TS]", 3, "dry matter"),
        ("Gras t oTS", 3, "dry matter"),
        ("Raw TS (%)", 4, "inflow"),
        ("pH roh", 6.9, "inflow"),
        ("Mais Woche [t]", 98, "another period"),
        ("Mais (Monat)", 420, "another period"),
        ("Gülle Vortag [m³]", 25, "another period"),
        ("Gas Fermenter Vortag [m³]", 900, "another period"),
        ("Gülle Vorgrube [m³]", 120, "stock"),
        ("Güllegrube [m³]", 120, "stock"),
        ("Digested manure [t]", 3, "'digested' may"),
        ("Corn syrup [t]", 3, "'syrup' may"),
        ("Gas (1000 cf)", 60, "thousands"),
        ("Onions total [t]", 10, "same feed"),
        ("Okara [t/d]", 3, "name its substrate"),
        ("Okara", 3, "name its substrate"),
        ("S_ac [g/L]", 0.3, "counts COD"),
        ("S_IN [g/L]", 3, "counts kmol"),
        ("VFA [g COD/L]", 2, "counts COD"),
        ("NH4 [mg/L]", 3000, "nitrogen"),
        ("TAC [NTU]", 200, "unknown unit"),
        ("oTS [% TS]", 78, "share of the solids"),
        ("VS %", 78, "share of TS"),
        ("TS", 80, "working digester"),
        ("CH4 [%]", 97, "working digester"),
        ("pH", 4.1, "working digester"),
    ],
)
def test_a_doubtful_column_is_commented_out_with_the_reason(heading, value, reason):
    plant, text = load(make_table(BASE | {heading: value}), tank="main")
    assert list(plant.controls) == ["Onions"] and not plant.sensors
    assert (line := find_line(text, heading)).startswith("# ") and reason in line.rpartition('"')[2] + line.partition(
        "  # "
    )[2]


def test_the_digesters_temperature_is_preferred_to_the_airs():
    plant, text = load(make_table(BASE | {"Temperature (C)": 33, "Digester Temp (F)": 105.8}))
    assert plant.digester.logged_temperature.column == "Digester Temp (F)"
    assert plant.digester.temperature_c == pytest.approx(41, abs=0.3) and find_line(text, "Temperature (C)")[0] == "#"
    assert not load(make_table(BASE | {"T1 [°C]": 42, "T4 [°C]": 50}))[0].digester.logged_temperature
    assert (
        load(make_table(BASE | {"T1 [°C]": 42, "T4 [°C]": 50}), temperature=42)[0].conditions["temperature"].column
        == "T1 [°C]"
    )


@pytest.mark.parametrize(
    ("first", "second"), [("Dig1-pH", "Dig2-pH"), ("pH F1", "pH F2"), ("pH Digester A", "pH Digester B")]
)
def test_of_several_digesters_one_is_drafted(first, second):
    table = make_table(BASE | {second: 7.8, first: 7.4})
    for tank, column in (("main", first), (re.search("2|B$", second)[0], second)):
        assert [sensor.column for sensor in load(table, tank=tank)[0].sensors.values()] == [column]
    with pytest.raises(ao.InputError, match="no heading names a digester '3'"):
        ao.draft(table, tank=3)


def test_nothing_counts_twice_and_an_unknown_place_gives_way():
    lab = {"FOS": 2500, "TAC": 10000, "FOS/TAC": 0.25, "pH AIT-7": 7.9, "pH online": 7.4, "pH lab": 7.5}
    gas = {"Biogas [m3/d]": 1200, "Biogas [m3/h]": 50, "CH4 [%]": 52, "Methane [m3/d]": 624}
    used = [sensor.column for sensor in load(make_table(BASE | lab | gas))[0].sensors.values()]
    assert used == ["FOS", "TAC", "pH online", "pH lab", "Biogas [m3/d]", "CH4 [%]"]


@pytest.mark.parametrize(("name", "is_clear"), [("inflow.csv", True), ("Vorgrube.csv", True), ("other.csv", False)])
def test_a_heading_with_two_meanings_names_its_file(tmp_path, name, is_clear):
    make_table(BASE | {"pH": 6.9}).to_csv(tmp_path / name)
    for month, part in make_table({"biogas": 1200, "pH": 7.4}, 60).groupby(lambda time: time.month):
        part.to_csv(tmp_path / f"scada_{month}.csv")
    plant, text = load(*(logs := sorted(tmp_path.iterdir())))
    assert f'file = "{name}"' in text and 'file = "scada_*.csv"' in text and len(plant.sensors) == 1 + is_clear
    values = plant.read_log(*logs).readings.value
    assert np.sum(values < 10) == 60 * is_clear and not np.any(values < 7.1)


def test_like_sheets_of_two_tanks_are_kept_apart(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        make_table(BASE).to_excel(book, sheet_name="Fütterung")
        make_table({"pH": 7.9}).to_excel(book, sheet_name="Nachgärer")
        make_table({"pH": 7.4}).to_excel(book, sheet_name="Fermenter")
    (sensor,) = load(path, tank="main")[0].sensors.values()
    assert sensor.sheet == ("Fermenter",)
    whole = ao.Plant.from_dict(tomllib.loads(ao.draft(path, volume=2500, temperature=40)))
    sheets = {sensor.at: sensor.sheet for sensor in whole.sensors.values()}
    assert sheets == {"main": ("Fermenter",), "post": ("Nachgärer",)}


@pytest.mark.parametrize("options", [{}, {"time": "time"}])
def test_a_sheet_without_times_is_named_and_left_out(tmp_path, options):
    with pd.ExcelWriter(path := tmp_path / "log.xlsx") as book:
        pd.DataFrame({"Onions [t/d]": [300, 2], "share": [0.0412, 2.5e-05]}).to_excel(
            book, sheet_name="Sums", index=False
        )
        make_table(BASE).to_excel(book, sheet_name="Log")
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="Notes", index=False)
    plant, text = load(path, **options)
    assert plant.log.sheets == ("Log",) and re.findall(r"Not read: .*sheet '(\w+)'", text) == ["Sums", "Notes"]


@pytest.mark.parametrize(
    ("heading", "times", "step"),
    [
        ("time", np.arange(1, 31), 1),
        ("Day", np.arange(1, 31), 1),
        ("Zeit [h]", np.arange(30) * 6, 0.25),
        ("Date", 46000 + np.arange(30) / 2, 0.5),
        ("timestamp", 1_770_000_000 + 3600 * np.arange(30), 1 / 24),
        ("time_s", 3600 * np.arange(10, 40) / 2, 1 / 48),
        ("Datum", 20260301 + np.arange(30), 1),
        ("Datum", [f"{day}. März 2026" for day in range(1, 31)], 1),
        ("when", [f"March {day}, 2026" for day in range(1, 31)], 1),
    ],
)
def test_the_time_is_found_in_any_form(tmp_path, heading, times, step):
    make_table(BASE | {"pH": 7.4}).set_axis(pd.Index(times, name=heading)).to_csv(tmp_path / "log.csv")
    log = load(tmp_path / "log.csv")[0].read_log(tmp_path / "log.csv")
    assert np.diff(log.days) == pytest.approx(step)


def test_a_draft_reads_its_log_despite_notes_among_the_numbers_and_a_column_that_cannot_be_read():
    table = make_table(BASE | {"pH": 7.4, "Water [m3/d]": 5, "Bemerkung\nx = 1": 0}).astype(object)
    table.iloc[3, 1:], table.iloc[:, 3] = ("defekt", -40, 0), "ok"
    plant, text = load(table)
    assert plant.log.missing == ("defekt",) and list(plant.feeds) == ["Onions"] and list(plant.sensors) == ["pH"]
    assert "row 4" in find_line(text, "Water [m3/d]")


def test_a_laboratorys_doses_are_not_taken_for_tonnes_a_day():
    times = pd.date_range("2026-03-02", periods=24 * 14, freq="h", name="time")
    table = pd.DataFrame({"maize": np.where(times.hour == 9, 100.0, 0), "gas": 0.8}, times)
    plant, _ = load(table, volume=0.012)
    assert (plant.feeds["maize"].unit, plant.sensors["gas"].unit) == ("g", "L/h")


def test_cells_that_bring_their_unit_are_read_and_never_taken_as_missing():
    table = make_table(BASE).assign(**{"CH4 [%]": "52%", "CO2": "45 %", "Maize": ["12 t"] * 29 + ["9000 kg"]})
    plant, _ = load(table)
    log = plant.read_log(table)
    assert not plant.log.missing and set(log.readings.value) == {52, 45} and plant.feeds["Maize"].unit == "t"
    assert log.feed.values[-1, 1] / log.feed.values[0, 1] == pytest.approx(0.75)


def test_a_formula_without_a_result_is_named(tmp_path):
    make_table(BASE).assign(Maize="=B2*2").to_excel(tmp_path / "log.xlsx")
    assert "formula" in find_line(load(tmp_path / "log.xlsx")[1], "Maize")


@pytest.mark.parametrize("heading", ["Maize", "Maize [t]"])
@pytest.mark.parametrize(("first", "rise", "counter"), [(10, 0.2, False), (0, 12, True), (50_000, 12, True)])
def test_a_feed_counter_is_told_from_a_rising_ration(heading, first, rise, counter):
    table = make_table(BASE).assign(**{heading: first + rise * np.arange(30)})
    plant, _ = load(table)
    feed = plant.feeds["Maize"]
    assert bool(feed.counter) == counter and 10 <= plant.read_log(table).feed.values[5, 1] * feed.density / 1000 < 13


def test_shares_of_a_ration_are_not_taken_for_amounts():
    table = make_table({"Maize": 0.7, "Grass": 0.1, "Slurry": 0.2})
    text = ao.draft(table.div(table.sum(axis=1), axis=0))
    assert not tomllib.loads(text)["feeds"] and "shares" in find_line(text, "Grass")


def test_tables_of_one_name_or_none_are_told_apart(tmp_path):
    tables = [make_table(BASE | {"pH": 7.4}), make_table({"pH": 7.45})]
    for folder, table in zip(("scada", "lab"), tables, strict=True):
        (tmp_path / folder).mkdir()
        table.to_csv(tmp_path / folder / "log.csv")
    for logs in (tables, sorted(tmp_path.glob("*/log.csv"))):
        assert list(np.bincount(load(*logs)[0].read_log(*logs).readings.sensor)) == [30, 30]


@settings(max_examples=40)
@given(st.lists(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=5).map(" ".join), max_size=5))
def test_any_headings_give_a_draft_that_reads_its_log_and_names_each(names):
    names = list(
        {normalise_name(name): name.strip() for name in names if normalise_name(name) not in ("", "time")}.values()
    )
    text = ao.draft(table := make_table(BASE | dict.fromkeys(names, 7.0)), volume=2500, temperature=40)
    plant = ao.Plant.from_dict(tomllib.loads(text))
    assert len(plant.read_log(table).times) == 30
    assert len(re.findall(r"^(?:# )?\w+ = \{|^# Not used", text, re.M)) == len(names) + 1


def list_used(plant):
    return [entry.column for entry in (*plant.feeds.values(), *plant.sensors.values())]


def write_under(path, rows, table):
    """Write a table below some further rows."""
    path.write_text("".join(f"{row}\n" for row in rows) + table.to_csv(), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("columns", "used"),
    [
        ({"Sludge TS (%)": 4, "Dig TS (%)": 2.2}, ["Dig TS (%)"]),
        ({"TS fresh (%)": 4, "TS (%)": 2.2}, []),
        ({"TS lab (%)": 2.2, "TS online (g/kg)": 22}, ["TS lab (%)", "TS online (g/kg)"]),
        ({"Digested manure [t]": 3, "Dry manure [t]": 3}, ["Dry manure [t]"]),
        ({"Mais [t]": 3, "Maissilage [t]": 3}, ["Mais [t]"]),
        ({"Wheat [t]": 3, "Barley [t]": 3}, ["Wheat [t]", "Barley [t]"]),
    ],
)
def test_of_like_columns_only_the_plain_ones_are_used(columns, used):
    assert list_used(load(make_table(BASE | columns))[0]) == [*BASE, *used]


@pytest.mark.parametrize(
    ("rows", "used"),
    [
        ([",Fütterung,Fermenter,Nachgärer,"], ["pH"]),
        (["BGA Nord", ",Fütterung,Fermenter,Nachgärer,"], ["pH"]),
        (["BGA Nord", "Fütterung,,Labor,Gülle,Sollwert"], ["pH"]),
        ([",Fermenter 1,,Fermenter 2,"], ["pH"]),
        (["Betriebstagebuch BHKW und Biologie"], ["pH", "TS [%]", "FOS/TAC"]),
        (["Von:,01.03.2026,Bis:,30.03.2026"], ["pH", "TS [%]", "FOS/TAC"]),
    ],
)
def test_the_group_above_a_heading_says_whose_it_is(tmp_path, rows, used):
    path = write_under(tmp_path / "log.csv", rows, make_table(BASE | {"pH": 7.4, "TS [%]": 6, "FOS/TAC": 0.2}))
    assert list_used(load(path, tank="main")[0]) == [*BASE, *used]


@pytest.mark.parametrize("title", ["Laborwerte Nachgärer", "Plan Nachgärer", "Influent samples", "Fermenter 2"])
def test_the_title_above_a_table_says_whose_it_is(tmp_path, title):
    first = write_under(tmp_path / "a.csv", ["Fermenter 1"], make_table(BASE | {"TS [%]": 8}))
    plant, text = load(first, write_under(tmp_path / "b.csv", [title], make_table({"pH": 7.9})), tank=1)
    assert list_used(plant) == [*BASE, "TS [%]"] and "it seems to be" in find_line(text, "pH")


@pytest.mark.parametrize("hours", [0, 1])
@pytest.mark.parametrize(
    ("heading", "labels", "is_mixed"),
    [
        ("Sample", ["Digester", "Effluent"], True),
        ("Fermenter", [1, 2], True),
        ("Messstelle", ["Nord", "Süd"], True),
        ("Name", ["R1", "R2"], True),
        ("Bezeichnung", ["Nachgärer", "Nachgärer"], True),
        ("Sample", ["Digester", "Digester"], False),
        ("Operator", ["Ann", "Bob"], False),
        ("Fermenter", [40, 41], False),
    ],
)
def test_rows_of_several_places_are_not_taken_for_one_series(heading, labels, is_mixed, hours):
    first, second = (make_table({"pH": 7.4}).assign(**{heading: label}) for label in labels)
    plant, text = load(make_table(BASE), pd.concat([first, second.shift(hours, "h")]).sort_index())
    assert bool(plant.sensors) != is_mixed and (f"by {heading!r}" in find_line(text, "pH")) == is_mixed


@pytest.mark.parametrize(
    ("other", "chosen"),
    [("Report date", "Sample date"), ("Eingangsdatum", "Probenahme"), ("Date received", "Date"), ("Date", "Sampled")],
)
def test_of_two_dates_that_of_the_sample_is_taken(other, chosen):
    table = make_table(BASE).rename_axis(other).reset_index()
    plant, text = load(table.assign(**{chosen: table[other] - pd.Timedelta(days=2)}))
    assert (
        plant.log.time == (chosen,)
        and "other dates" in find_line(text, other)
        and repr(other) in find_line(text, chosen)
    )


def test_a_daily_log_keeps_its_date_beside_that_of_the_last_sample():
    table = make_table(BASE)
    table["Sample date"] = table.index.to_period("W").start_time
    assert load(table)[0].log.time == ("time",)


def test_seconds_since_1970_are_dates():
    table = make_table(BASE).set_axis(pd.Index(1_700_000_000 + 3600 * np.arange(30), name="time_s"))
    plant, _ = load(table)
    assert plant.log.time_format == "unix" and plant.read_log(table).times[0].year == 2023


@pytest.mark.parametrize(("unit", "used"), [("m3/h", False), ("m3/d", True)])
def test_a_column_whose_unit_changes_between_files_is_commented_out(tmp_path, unit, used):
    header, *rows = make_table(BASE | {"Gas": 1200}).to_csv().splitlines()
    for name, lines in {"a.csv": [",,m3/d", *rows[:15]], "b.csv": [f",,{unit}", *rows[15:]]}.items():
        (tmp_path / name).write_text("\n".join([header, *lines]))
    plant, text = load(*sorted(tmp_path.iterdir()))
    assert bool(plant.sensors) == used and ("different units" in find_line(text, "Gas")) != used


@pytest.mark.parametrize("mark", ["\n", "\r", "\x0b", "\x7f", "\x85", "\u2028"])
def test_a_logs_text_stays_in_its_line_of_the_draft(mark):
    more = f"{mark}x = 1"
    table = make_table(BASE | {f"pH{more}": 7.4, f"Okara [t{more}]": 3, f"Maize [t/d{more}]": 3, f"H2S{more}": 9})
    table[f"Report date{more}"] = table.index
    text = load(table, make_table({"TS": 8}).assign(**{f"Name{more}": f"Nachgärer{more}"}))[1]
    assert all(line.isprintable() and not line.startswith("x") for line in text.split("\n"))


def test_raw_data_are_not_the_inflows(tmp_path):
    assert load(write_under(tmp_path / "log.csv", ["Raw data"], make_table(BASE | {"pH": 7.4})))[0].sensors


def test_a_further_table_that_shares_only_the_time_column_is_drafted(tmp_path):
    first = make_table(BASE | {"pH": 7.4}).rename_axis("Datum")
    second = make_table({"TS [%]": 8, "FOS/TAC": 0.2}).rename_axis("Datum")
    path = write_under(tmp_path / "log.csv", [first.to_csv()], second)
    assert list_used(load(path)[0]) == [*BASE, "pH", "TS [%]", "FOS/TAC"]
