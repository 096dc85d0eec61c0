"""Logs as people keep them. Each is read as its author meant it, or the message names the key that settles it."""

import io
import re
import zipfile
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.digester.plans import read_plan
from adm1opt.digester.simulate import check_state
from adm1opt.logs.remarks import RowStatus
from adm1opt.logs.state import PYADM1ODE_NAMES, read_state
from adm1opt.plant.pressure import migrate_plant
from adm1opt.schema.units import conversion_factor, parse_duration
from adm1opt.times import decode_time, encode_time

PLANT = ao.Plant.from_dict(
    {
        "digester": {"liquid_volume_m3": 2500, "gas_volume_m3": 400, "temperature_c": 38},
        "feeds": {
            "maize": {"substrate": "maize_silage_gummersbach", "unit": "t/d"},
            "slurry": {"substrate": "swine_manure", "unit": "t/d"},
        },
        "sensors": {"biogas": {"measures": "Q_gas", "rel_std": 0.03}, "pH": {}},
    }
)
DOSED = PLANT.updated(feeds={"maize": {"unit": "t"}, "slurry": {"unit": "t"}})


def sheet(count=14, step="1D", start="2026-05-04", **columns):
    rows = np.arange(count)
    usual = {"maize": 10.0, "slurry": 27.0, "biogas": 1900.0 + rows * 7 % 40, "pH": 7.4 + rows % 3 / 100}
    return pd.DataFrame({"time": pd.date_range(start, periods=count, freq=step)} | usual | columns)


def text(frame, **options):
    return frame.to_csv(index=False, **options)


def maize(log):
    """Its rate in t/d and its relative error, from each row on."""
    feed = log.feed.regrid(np.append(log.days, np.inf))
    return (feed.values[:, 0] / PLANT.feeds["maize"].to_model).round(6).tolist(), feed.rel_std[:, 0].tolist()


def assert_same(log, clean):
    assert list(log.times) == list(clean.times) and log.gaps == clean.gaps
    assert log.feed.values == pytest.approx(clean.feed.values)
    assert log.readings.value == pytest.approx(clean.readings.value)


def workbook(rows, **formats):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for column, form in formats.items():
        for cell in book.active[column][1:]:
            cell.number_format = form
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def rewrite_xml(content, changes):
    """A workbook with its XML changed, as other programs write it."""
    old, saved = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    with zipfile.ZipFile(saved, "w") as new:
        for name in old.namelist():
            part = old.read(name)
            for pattern, replacement in changes.items():
                part = re.sub(pattern, replacement, part)
            new.writestr(name, part)
    return saved.getvalue()


CLEAN = PLANT.read_log(sheet())
WEEK = ["Mo", "Di", "Mi", "Do", "Fr", "Sa", "So"]
GERMAN = sheet().assign(time=[f"{day}. Mai 2026" for day in range(4, 18)])
NOTED = text(sheet(note="")).splitlines(keepends=True)
ORDINARY = {
    **{name: text(sheet(Rührwerk="läuft")).encode(name) for name in ("cp1252", "utf-16", "utf-16-le", "utf-16-be")},
    "German months": text(GERMAN),
    "German weekdays": text(sheet().assign(time=[f"{day}, {i}.05.26" for i, day in enumerate(2 * WEEK, 4)])),
    "Summe": text(sheet()) + "Summe Mai,140,378,27000,\nMittelwert,10,27,1900,7.4\n",
    "a total beside the time": text(sheet().assign(day="x")[["day", *sheet()]]) + "Gesamt,,140,378,27000,\n",
    "units in cells": text(sheet(maize="10 t/d", slurry="1125 kg/h")),
    "ditto marks": "".join(line.replace("\n", '"\n') if i in (3, 9) else line for i, line in enumerate(NOTED)),
    "adjacent ditto marks": "".join(line.replace("\n", '"\n') if i in (3, 4) else line for i, line in enumerate(NOTED)),
    "a mark that is never closed": "".join(NOTED[:5]) + NOTED[5].replace("\n", '"foam\n') + "".join(NOTED[6:]),
    "two ditto marks in a row": text(sheet(a="A", b="B")[["time", "a", "b", *list(sheet())[1:]]]).replace("A,B", '","'),
    "a mark in a title": '"Digester 2\n' + text(sheet()),
    "a wrapped note": text(sheet(note="stirrer, pump, valve,\nand heater, flare, engine serviced")),
    "a wrapped note with a list": text(sheet(note="pumps 1, 2, 3, 4, 5 and 6 serviced\nall ok")),
    "a note that is a comma": text(sheet(note=",")),
    "a header that follows a header": "time,pH,biogas,slurry,maize\n" + text(sheet()),
    "a header in the fourth column": text(sheet()[:7]).replace("\n", "\n,,,").join([",,,", ""])
    + text(sheet()[7:].iloc[:, ::-1]).replace("\n", "\n,,,"),
    "another table below": text(sheet()) + "\ntime,FOS,TAC\n2026-05-05 08:00,2.5,8.1\n",
    "a summary above": ",maize,pH\nMean,10,7.4\n\n" + text(sheet()),
    "a summary below": text(sheet()) + "\n,maize,slurry,biogas,pH\nTotal,140,378,,\nStdDev,0,0,,\n",
    "a dated total": text(sheet(label="")[["label", *sheet()]]) + "Summe,2026-05-31,140,378,27000,\n",
    "other units below a second header": text(sheet()[:7]).replace("\n", "\n,t/d,,,\n", 1)
    + text(sheet(maize=1e4)[7:]).replace("\n", "\n,kg/d,,,\n", 1),
    "zeros from formulas ahead": text(
        pd.concat([sheet(), sheet(9, start="2026-05-18", maize=0, slurry=0, biogas=0, pH="")])
    ),
    "a header in another order": text(sheet()[:7]) + text(sheet()[7:].iloc[:, ::-1]),
    "a wider header": text(sheet()[:7])
    + "\n"
    + text(sheet(a=1, b=2)[7:][["a", "time", "pH", "b", "slurry", "maize", "biogas"]]),
}


@pytest.mark.parametrize("content", ORDINARY.values(), ids=ORDINARY)
def test_ordinary_files_need_no_setting(write, content):
    assert_same(PLANT.read_log(write(content)), CLEAN)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["", '"', '"foam', '5" pipe', 'said "no"', "ok"]), min_size=14, max_size=14))
def test_no_quotation_mark_in_a_note_swallows_a_row(tmp_path_factory, notes):
    path = tmp_path_factory.mktemp("quotes") / "log.csv"
    path.write_text(NOTED[0] + "".join(f"{line[:-1]}{note}\n" for line, note in zip(NOTED[1:], notes, strict=True)))
    assert_same(PLANT.read_log(path), CLEAN)


def test_a_header_in_another_order_in_a_workbook(write):
    parts = sheet()[:7], sheet()[7:].iloc[:, ::-1]
    rows = [row for part in parts for row in (list(part), *part.to_numpy().tolist())]
    assert_same(PLANT.read_log(write(workbook(rows), "log.xlsx")), CLEAN)


def test_a_plant_file_may_be_saved_by_windows(write):
    content = "# Gülle\n[digester]\nliquid_volume_m3=1\ngas_volume_m3=1\ntemperature_c=38\n"
    content += '[feeds]\n"Gülle" = { substrate = "swine_manure", unit = "m³/d" }\n'
    for encoding in ("cp1252", "utf-16"):
        assert list(ao.Plant.load(write(content.encode(encoding), "plant.toml")).feeds) == ["Gülle"]


@pytest.mark.parametrize(("cell", "unit", "value"), [("52%", "%", 52), ("52,5 %", "%", 52.5), ("52%", "1", 0.52)])
def test_a_percent_sign(cell, unit, value):
    plant = PLANT.updated(sensors={"biogas": None, "pH": None, "CH4": {"unit": unit}})
    assert plant.read_log(sheet(CH4=cell)).readings.value == pytest.approx(value)
    with pytest.raises(ao.InputError, match="row 1: maize '52%' has a unit that does not suit"):
        plant.read_log(sheet(CH4=cell, maize="52%"))


@pytest.mark.parametrize(("stored", "form"), [(0.52, "0.0%"), (52, '0.0"%"')])
def test_a_percentage_in_a_workbook_is_what_it_shows(write, stored, form):
    plant = PLANT.updated(sensors={"biogas": None, "pH": None, "CH4": {}})
    rows = [["time", "maize", "slurry", "CH4"], [datetime(2026, 5, 4), 10, 27, stored]]
    assert plant.read_log(write(workbook(rows, D=form), "log.xlsx")).readings.value.tolist() == [52]


def test_a_formula_needs_its_result(write):
    content = workbook([list(sheet()), *sheet(maize="=5+5").to_numpy().tolist()])
    for uncalculated in (content, rewrite_xml(content, {rb"</f><v ?/>|</f><v></v>": b"</f><v>0</v>"})):
        with pytest.raises(ao.InputError, match=r"sheet 'Sheet', row 2: maize .* has no stored result"):
            DOSED.read_log(write(uncalculated, "log.xlsx"))
    for result in (0, 10):
        saved = rewrite_xml(
            content, {rb"</f><v ?/>|</f><v></v>": b"</f><v>%d</v>" % result, rb'fullCalcOnLoad="1"': b""}
        )
        assert maize(DOSED.read_log(write(saved, "log.xlsx")))[0] == [result] * 14


@pytest.mark.parametrize("plant", [PLANT, DOSED], ids=["rate", "dose"])
@pytest.mark.parametrize("cell", ["#N/A", "#DIV/0!", "n/a", "Bad", -9999])
def test_an_unknown_feed_is_a_gap_and_not_zero(plant, cell):
    frame = sheet(maize=[10] * 8 + [cell] * 2 + [12] * 4)
    log = plant.updated(log={"missing": ["Bad", -9999]}).read_log(frame)
    assert maize(log) == ([10] * 10 + [12] * 4, [0.05] * 8 + [0.5] * 2 + [0.05] * 4)
    assert log.gaps == ((frame["time"][8], frame["time"][10]),) and "row 9 and 1 more: maize" in log.notes[0]


def test_an_unknown_dose_in_a_list_is_a_gap_too():
    log = DOSED.updated(feeds={"maize": {"gaps": False}}).read_log(sheet(maize=[10] * 8 + ["#N/A", ""] + [10] * 4))
    assert maize(log) == ([10] * 9 + [0] + [10] * 4, [0.05] * 8 + [0.5] + [0.05] * 5)


def test_a_marker_in_most_rows_may_be_a_programs_blank():
    frame = sheet(maize=["70", *["NaN"] * 6] * 2)
    with pytest.raises(ao.InputError, match=r'row 2: maize .* most of its rows; .* blank = "zero"'):
        DOSED.read_log(frame)
    assert maize(DOSED.updated(feeds={"maize": {"blank": "zero"}}).read_log(frame))[0] == [70, *[0] * 6] * 2


@pytest.mark.parametrize(
    ("blank", "rate", "error"), [(None, 0, 0.05), ("zero", 0, 0.05), ("hold", 10, 0.05), ("unknown", 10, 0.5)]
)
def test_a_blank_rate_in_a_daily_sheet(blank, rate, error):
    sample = pd.DataFrame({"time": [pd.Timestamp("2026-05-06 10:00")], "pH": 7.4})
    frame = pd.concat([sheet(maize=[10] * 8 + [None] * 6), sample])
    log = PLANT.updated(feeds={"maize": {"blank": blank}}).read_log(frame)
    assert maize(log) == ([10] * 9 + [rate] * 6, [0.05] * 9 + [error] * 6)
    assert any("row 9 and 5 more: maize is blank" in note for note in log.notes) == (blank is None)


def test_a_lone_blank_rate_was_forgotten_unless_it_is_a_habit():
    assert maize(PLANT.read_log(sheet(maize=[10] * 13 + [None]))) == ([10] * 14, [0.05] * 13 + [0.5])
    assert maize(PLANT.read_log(sheet(maize=[*[10] * 6, None] * 2))) == ([*[10] * 6, 0] * 2, [0.05] * 14)


def test_a_day_without_any_feeds_rate_is_unknown():
    frame = sheet()
    frame.loc[[5, 12, 13], ["maize", "slurry"]] = None
    assert np.flatnonzero(np.equal(maize(PLANT.read_log(frame))[1], 0.5)).tolist() == [5, 12, 13]


def test_a_dose_in_a_row_with_only_a_date_is_none_and_noted():
    frame = sheet()
    frame.iloc[5, 1:] = None
    log = DOSED.read_log(frame)
    assert maize(log)[0][4:7] == [10, 0, 10] and "row 6: maize is blank in a row with only a time" in log.notes[0]
    assert maize(DOSED.updated(feeds={"maize": {"blank": "unknown"}}).read_log(frame))[1][4:7] == [0.05, 0.5, 0.05]


def test_a_loggers_blank_rate_holds_for_a_day():
    log = PLANT.read_log(sheet(96, "1h", maize=[10] * 24 + [None] * 72))
    assert maize(log)[1] == [0.05] * 45 + [0.5] * 51 and len(log.notes) == 2


def test_blank_rates_that_could_mean_anything_are_asked_about():
    with pytest.raises(ao.InputError, match=r"row 2: maize '' is blank, but this table .* blank = "):
        PLANT.read_log(sheet(maize=[10, *[None] * 6, 12, *[None] * 6]))
    weekdays = sheet(24)
    weekdays.loc[weekdays["time"].dt.day_of_week > 4, ["maize", "slurry"]] = None
    with pytest.raises(ao.InputError, match=r"row 6: maize '' is blank on the same days each week; .* blank = "):
        PLANT.read_log(weekdays)


def test_a_sheet_of_changes_holds_its_rates():
    log = PLANT.read_log(sheet(maize=[10, *[None] * 6, 12, *[None] * 6], slurry=[27, *[None] * 13]))
    assert maize(log) == ([10] * 7 + [12] * 7, [0.05] * 14) and "last rate was held" in log.notes[0]


def test_a_feeders_noise_below_zero_is_zero():
    log = PLANT.read_log(sheet(maize=[10] * 13 + [-0.01]))
    assert maize(log)[0][-1] == 0 and "row 14: maize is just below zero" in log.notes[0]
    assert max(maize(PLANT.read_log(sheet(maize=[0.01, -0.02] * 7)))[0]) == 0.01
    with pytest.raises(ao.InputError, match=r"row 14: maize '-1.0' is negative"):
        PLANT.read_log(sheet(maize=[10] * 13 + [-1]))


@pytest.mark.parametrize("filler", ["", "#DIV/0!"])
def test_dates_ahead_of_the_data_are_left_out(filler):
    frame = pd.concat([sheet(), sheet(17, start="2026-05-18", maize="", slurry="", biogas=filler, pH="")])
    log = DOSED.read_log(frame)
    assert_same(log, DOSED.read_log(sheet()))
    assert "row 15 and 16 more" in log.notes[0] and len(DOSED.read_log(frame, sensors=False).times) == 14
    assert len(PLANT.read_log(frame[["time", "maize", "slurry"]], sensors=False).times) == 31


@pytest.mark.parametrize("form", ["h:mm", "[h]:mm", "csv"])
def test_a_spreadsheets_24_o_clock(write, form):
    rows = [[datetime(2026, 3, day), hour / 24, 10, 27, 1900, 7.4] for day in (1, 2) for hour in (6, 12, 18, 24)]
    rows.insert(0, ["Date", "Time", *list(sheet())[1:]])
    if form == "csv":
        lines = [[f"{date:%d.%m.%Y}", f"{24 * clock % 24:.0f}:00", *rest] for date, clock, *rest in rows[1:]]
        path = write(text(pd.DataFrame(lines, columns=rows[0])))
    else:
        path = write(workbook(rows, B=form), "log.xlsx")
    times = PLANT.updated(log={"time": ["Date", "Time"]}).read_log(path).times
    assert list(times) == list(pd.date_range("2026-03-01 06:00", "2026-03-03", freq="6h"))


def test_clock_times_that_pandas_put_on_its_first_day_stay_on_their_dates():
    frame = sheet(8, "6h")
    split = frame.assign(time=frame["time"].dt.date, clock=pd.to_datetime(frame["time"].dt.strftime("%H"), format="%H"))
    assert_same(PLANT.updated(log={"time": ["time", "clock"]}).read_log(split), PLANT.read_log(frame))


@pytest.mark.parametrize(("usual", "other"), [("%m/%d/%Y", "%d/%m/%Y"), ("%d/%m/%Y", "%m/%d/%Y")])
def test_one_date_in_the_other_order_does_not_turn_the_rest(usual, other):
    frame = sheet(13, start="2026-05-01")
    dates = frame["time"].dt.strftime(usual)
    assert_same(PLANT.read_log(frame.assign(time=dates)), PLANT.read_log(frame))
    for row, cause in ((12, "is in another order .* date_order"), (0, "is far from the rows")):
        with pytest.raises(ao.InputError, match=f"row {row + 1}: .* {cause}"):
            PLANT.read_log(frame.assign(time=dates.mask(dates.index == row, frame["time"].dt.strftime(other))))


@pytest.mark.parametrize("step", ["1h", "1D"])
@pytest.mark.parametrize(("rows", "months"), [([7], 12), ([7, 8], -12), ([19], 1), ([19], 120), ([0], -12)])
def test_a_mistyped_month_or_year_is_refused(step, rows, months):
    frame = sheet(20, step)
    frame.loc[rows, "time"] += pd.DateOffset(months=months)
    with pytest.raises(ao.InputError, match=f"row {rows[0] + 1}: time .* is far from the rows beside it"):
        PLANT.read_log(frame)


@settings(max_examples=20)
@given(st.permutations(range(40)), st.integers(1, 300))
def test_rows_in_any_order_and_real_pauses_are_not_misdated(order, pause):
    frame = sheet(40)
    frame.loc[25:, "time"] += pd.Timedelta(days=pause)
    assert_same(PLANT.read_log(frame.iloc[order]), PLANT.read_log(frame))


def test_a_row_that_was_entered_late_is_not_misdated():
    frame = sheet(40)
    assert_same(PLANT.read_log(frame.iloc[[0, 1, *range(3, 30), 2, *range(30, 40)]]), PLANT.read_log(frame))


@pytest.mark.parametrize(
    ("heading", "per_day", "keys"),
    [
        ("time", 1, {"time_format": "days"}),
        ("Day", 1, {}),
        ("Zeit [h]", 24, {}),
        ("t", 1440, {"time_format": "minutes"}),
    ],
)
def test_time_since_a_start(write, heading, per_day, keys):
    frame = sheet(step="12h")
    path = write(
        text(frame.drop(columns="time").assign(**{heading: np.arange(14) / 2 * per_day}), sep=";", decimal=",")
    )
    plant = PLANT.updated(log={"time": heading, **keys})
    assert plant.read_log(path).times[2] == pd.Timestamp("2000-01-02")
    dated = plant.updated(log={"time_zero": "2026-05-04"})
    assert_same(ao.Plant.from_dict(dated.to_dict()).read_log(path), PLANT.read_log(frame))


def test_a_count_of_time_needs_its_unit_and_beside_dates_its_zero():
    counted, lab = sheet().assign(time=range(14)), pd.DataFrame({"time": ["2026-05-06 12:00"], "TS": 8})
    for keys in ({}, {"time_format": "unix"}, {"time_format": "excel"}):
        with pytest.raises(ao.InputError, match=r'time_format \("days" or "hours"'):
            PLANT.updated(log=keys).read_log(counted)
    plant = PLANT.updated(log={"time_format": "days"}, sensors={"TS": {}})
    with pytest.raises(ao.InputError, match=r"\[log\] time_zero"):
        plant.read_log(counted, lab)
    assert 2.5 in plant.updated(log={"time_zero": datetime(2026, 5, 4)}).read_log(counted, lab).days


def test_zone_abbreviations():
    times = ["2026-10-25 01:30 CEST", "2026-10-25 02:30 MESZ", "2026-10-25 02:30 CET", "2026-10-25 3:30 AM (MEZ)"]
    assert PLANT.read_log(sheet(4).assign(time=times)).days * 24 == pytest.approx(range(4))
    central = sheet(1).assign(time="2026-01-05 06:00 CST")
    with pytest.raises(ao.InputError, match=r"several meanings; set \[log\] zone"):
        PLANT.read_log(central)
    for zone, offset in (("America/Chicago", -6), ("Asia/Shanghai", 8)):
        (time,) = PLANT.updated(log={"zone": zone}).read_log(central).times
        assert (time.hour, time.utcoffset()) == (6, timedelta(hours=offset))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "dateutil/Europe/Berlin"])
def test_a_zone_is_stored_by_its_name(zone):
    time = pd.Timestamp("2026-03-01", tz=zone)
    assert (decode_time(*encode_time(time)) + timedelta(days=90)).utcoffset() == timedelta(hours=2)


def test_a_column_that_a_like_file_lacks(write):
    first, second = write(text(sheet()[:7]), "a.csv"), write(text(sheet()[7:]).replace("pH", "pH value"), "b.csv")
    (note,) = PLANT.read_log(first, second).notes
    assert re.search(r"b.csv.* has no column 'pH', unlike .*a.csv.*'pH value'.*\[log\] rename", note)
    assert_same(PLANT.updated(log={"rename": {"pH value": "pH"}}).read_log(first, second), CLEAN)

    second = write(text(sheet()[7:].drop(columns="maize")), "b.csv")
    with pytest.raises(ao.InputError, match=r"b.csv, row 2: maize .* blank = "):
        DOSED.read_log(first, second)
    assert maize(DOSED.updated(feeds={"maize": {"blank": "zero"}}).read_log(first, second))[0] == [10] * 7 + [0] * 7


@pytest.mark.parametrize("clock", ["00:00", "06:00"])
def test_one_heading_with_two_meanings(write, tmp_path, clock):
    inflow, tank = sheet(start=f"2026-05-04 {clock}", pH=6.9).drop(columns="biogas"), sheet()[["time", "biogas", "pH"]]
    files = write(text(inflow), "inflow.csv"), write(text(tank), "tank 2026.csv")
    with pd.ExcelWriter(tmp_path / "both.xlsx") as book:
        inflow.to_excel(book, sheet_name="Inflow", index=False)
        tank.to_excel(book, sheet_name="Tank", index=False)
    for sources, keys in ((files, {"file": "Tank*.csv"}), ([tmp_path / "both.xlsx"], {"sheet": "tank"})):
        with pytest.raises(ao.InputError, match=r"pH .* file or sheet"):
            PLANT.read_log(*sources)
        readings = PLANT.updated(sensors={"pH": keys}).read_log(*sources).readings
        assert readings.value[readings.sensor == 1] == pytest.approx(tank["pH"])
    with pytest.raises(ao.InputError, match=r"check its file and sheet .*pH \(of other.csv\)"):
        PLANT.updated(sensors={"pH": {"file": "other.csv"}}).read_log(*files)


def test_two_files_may_give_one_sensor_if_they_agree_but_not_one_dose():
    lab = sheet(start="2026-05-04 10:00")
    log = DOSED.read_log(sheet(), lab[["time", "pH"]])
    assert len(log.readings) == 42 and "both are used" in log.notes[0]
    with pytest.raises(ao.InputError, match=r'maize .* counted twice; .* file = "\*"'):
        DOSED.read_log(sheet(), lab[["time", "maize"]])
    log = DOSED.updated(feeds={"maize": {"file": "*"}}).read_log(sheet(), lab[["time", "maize"]])
    assert log.feed.integrate(log.feed.edges[-1:])[0, 0] == pytest.approx(280 * DOSED.feeds["maize"].to_model)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (",,7000 kg/d,,,", "time '' is not a date"),
        ("Max,,10,27,1900,7.4", "time '' is not a date"),
        ("Max,2026-05-18 (30 min late),10,27,1900,7.4", "is not a date"),
    ],
)
def test_a_row_with_data_is_never_taken_for_a_note_or_a_total(write, row, message):
    with pytest.raises(ao.InputError, match=f"row 16: .*{message}"):
        PLANT.read_log(write(text(sheet(who="Max")[["who", *sheet()]]) + row))


@pytest.mark.parametrize(
    "days", [np.arange(20) // 2 + np.arange(20) % 2 / 3, [0, 2, 4, 7, 9, 11, 14, 16], range(0, 70, 7)]
)
def test_a_rate_that_stops_being_written_is_zero_at_any_pace(days):
    frame = sheet(len(days), maize=[10] * 5 + [None] * (len(days) - 5))
    frame["time"] = frame["time"][0] + pd.to_timedelta(np.round(np.multiply(days, 24)), "h")
    assert maize(PLANT.read_log(frame))[0][4:6] == [10, 0]


def test_a_stated_blank_holds_to_the_logs_end():
    fed = sheet(20, maize=[10] * 8 + [None] * 12, slurry=[27] * 8 + [None] * 12)[["time", "maize", "slurry"]]
    log = DOSED.updated(feeds={"maize": {"blank": "zero"}}).read_log(fed, sheet()[["time", "biogas", "pH"]])
    assert maize(log) == ([10] * 8 + [0] * 6, [0.05] * 14)


def test_a_month_that_was_kept_in_part_has_a_gap(write):
    may = pd.concat([sheet(), sheet(14, start="2026-05-18", maize="", slurry="", biogas="", pH="")])
    log = DOSED.read_log(write(text(may), "may.csv"), write(text(sheet(start="2026-06-01")), "june.csv"))
    assert log.gaps == ((pd.Timestamp("2026-05-18"), pd.Timestamp("2026-06-01")),)


def test_dates_that_a_spreadsheet_or_a_new_year_spoiled():
    days = pd.date_range("2026-05-01", periods=31)
    turned = [datetime(2026, day.day, 5) if day.day <= 12 else f"{day:%d/%m/%Y}" for day in days]
    old_year = [day.replace(year=2026) for day in pd.date_range("2026-12-12", periods=31)]
    for times, cause in ((turned, "row 1: .* day and month swapped"), (old_year, "row 21: .* far from")):
        with pytest.raises(ao.InputError, match=f"{cause}.*check_dates = false"):
            PLANT.read_log(sheet(31).assign(time=times))
        assert len(PLANT.updated(log={"check_dates": False}).read_log(sheet(31).assign(time=times)).times) == 31


def test_like_files_keep_their_own_marks_and_orders(write):
    us, german = sheet(9, start="2026-05-01"), sheet(9, start="2026-05-10", maize=10.5)
    with pytest.raises(ao.InputError, match=r"us.csv, row 2: .* date_order"):
        PLANT.read_log(write(text(us, date_format="%m/%d/%Y"), "us.csv"), write(text(german, date_format="%d/%m/%Y")))
    files = write(text(us.assign(biogas="1,900")), "us.csv"), write(text(german, sep=";", decimal=","))
    assert PLANT.read_log(*files).readings.value[0] == 1900


@pytest.mark.parametrize(
    ("heading", "cells", "span"),
    [("Zeit [d]", ["1,000", "1,125", "1,250"], 0.25), ("Zeit [min]", ["720", "1.440", "2.160"], 1)],
)
def test_a_count_of_time_follows_the_tables_decimal_mark(write, heading, cells, span):
    path = write(text(sheet(3).drop(columns="time").assign(**{heading: cells}), sep=";", decimal=","))
    assert PLANT.updated(log={"time": heading}).read_log(path).days[-1] == span


@pytest.mark.parametrize("cells", [["01.05", "02.05", "03.05"], [1.7e9, 1.8e9, 1.9e9], [30, 31, 1]])
def test_what_only_looks_like_a_count_of_days_is_refused(cells):
    with pytest.raises(ao.InputError, match="time_format"):
        PLANT.updated(log={"time": "Tag"}).read_log(sheet(3).drop(columns="time").assign(Tag=cells))


def test_files_that_overlap_are_checked_too(write):
    first = write(text(sheet()[:9]), "a.csv")
    with pytest.raises(ao.InputError, match=r"b.csv, row 4: maize .* blank = "):
        DOSED.read_log(first, write(text(sheet()[7:]).replace("maize", "Mais"), "b.csv"))
    with pytest.raises(ao.InputError, match="counted twice"):
        DOSED.read_log(first, write(text(sheet(start="2026-05-04 07:00")), "b.csv"))
    assert "counts once" in DOSED.read_log(pd.concat([sheet(), sheet(1)])).notes[0]


def test_two_tanks_tables_in_one_file_are_not_mixed(write):
    second = sheet(start="2026-05-04 08:00", pH=7.95)[["time", "pH"]]
    path = write(f"Fermenter\n{text(sheet())}\nNachgärer\n{text(second)}")
    with pytest.raises(ao.InputError, match=r"table 2: has pH .* move one table"):
        PLANT.read_log(path)
    path = write(f"Fermenter\n{text(sheet())}\nNachgärer\n{text(second.rename(columns={'pH': 'TS [%]'}))}")
    assert re.search(r'^TS = .* at = "post"', ao.draft(path, volume=2500, temperature=38), re.M)
    assert re.search(r"^# TS = .* another tank's", ao.draft(path, volume=2500, temperature=38, tank="main"), re.M)


def test_a_plan_and_a_twin_need_not_be_in_the_logs_files():
    plant = PLANT.updated(feeds={"maize": {"file": "scada.csv", "usual": 10}, "slurry": {"usual": 27}})
    assert len(read_plan(plant, sheet()).times) == 14 and ao.twin(plant, "stable_low", days=1).log.feed.values.any()


def test_a_stored_plant_keeps_the_meaning_of_its_units():
    stored = PLANT.updated(digester={"gas_reference_c": 20}, sensors={"biogas": {"unit": "Nm3/h"}}).to_dict()
    stored["feeds"]["maize"]["unit"], stored["feeds"]["slurry"]["unit"] = "tons/d", "bbl/d"
    plant, newer = migrate_plant(stored), PLANT.updated(sensors={"NH4_N": {"unit": "mg N/L"}})
    assert migrate_plant(newer.to_dict()).sensors == newer.sensors
    assert plant.feeds["maize"].to_model == pytest.approx(0.90718474 * PLANT.feeds["maize"].to_model)
    assert (plant.feeds["slurry"].to_model, plant.sensor_scale("biogas")) == pytest.approx((0.119240471, 1 / 24))


def test_check_accounts_for_every_row_and_column(write):
    lines = text(sheet(remark="ok")).splitlines(keepends=True)
    content = ["Digester 2\n", lines[0], ",t/d,t/d,m3/d,-,\n", *lines[1:8], "\n", lines[0], *lines[7:]]
    content += ["2026-05-18,,,,,\n", "Total,140,,,,\n"]
    sources = write("".join(content)), write("time,rain\n2026-05-04,2\n", "weather.csv")
    found = ao.check(PLANT, PLANT.read_log(*sources, start="2026-05-06"))
    log, weather = found.tables.to_dict("records")
    statuses = {
        RowStatus.USED: 12,
        RowStatus.HEADER: 3,
        RowStatus.EMPTY: 2,
        RowStatus.TOTAL: 1,
        RowStatus.OUTSIDE: 2,
        RowStatus.MERGED: 1,
        RowStatus.AHEAD: 1,
    }
    assert {name: count for name, count in log.items() if count} == statuses | {"unused columns": ("remark",)}
    assert (weather[RowStatus.UNUSED], weather["unused columns"]) == (1, ("rain",))
    assert f"has {len(content)} rows" in str(found) and "weather.csv: has times, but none" in str(found)


@pytest.mark.parametrize(("times", "fading", "refused"), [(1, 0, False), (2.1, 0, True), (1, 3, False)])
def test_more_gas_than_the_cod_can_give(times, fading, refused):
    """Unless it fades, as gas from an earlier, heavier load does."""
    gas = sheet(30)["biogas"] * (times + fading * np.exp(-0.06 * np.arange(30)))
    mistakes = ao.check(PLANT, PLANT.read_log(sheet(30, biogas=gas))).mistakes
    assert ["COD in this feed can give at most" in mistake for mistake in mistakes] == [True] * refused


@pytest.mark.parametrize(
    ("unit", "target", "size"),
    [
        *[(unit, "t/d", 1) for unit in ("T/D", "t/Tag", "t FM/d", "tonnes per day", "Mg/d", "metric_ton/day")],
        *[(unit, "kg/m3", 1e-3) for unit in ("mg/l", "MG/L", "Mg/L", "g/m³")],
        *[
            ("KG/H", "t/d", 0.024),
            ("short_ton", "t", 0.90718474),
            ("lbs", "kg", 0.45359237),
            ("cL", "m3", 1e-5),
            ("Ml/d", "m3/d", 1e3),
            ("M3/H", "m3/d", 24),
            ("M", "kmol/m3", 1),
        ],
        *[
            ("kilocubic_foot/d", "m3/d", 28.316846592),
            ("cbm/Std", "m3/d", 24),
            ("V%", "%", 1),
            ("m³ i.N./h", "m3/h", 1),
        ],
    ],
)
def test_units_that_plants_use(unit, target, size):
    assert conversion_factor(unit, target) == pytest.approx(size)


@pytest.mark.parametrize("unit", ["mt/d", "MT", "gr/L", "kft3/d", "ton", "tons/day", "bbl/d", "Mcf/d", "dt", "MG/d"])
def test_an_ambiguous_unit_is_asked_about(unit):
    with pytest.raises(ao.InputError, match=f"feeds.maize: unit '{unit}' has several meanings; write "):
        PLANT.updated(feeds={"maize": {"unit": unit}})


@pytest.mark.parametrize("unit", ["at/d", "ct/d", "pt/d", "mm3/h", "Gg/d"])
def test_a_symbol_that_only_pint_knows_is_refused(unit):
    with pytest.raises(ValueError, match="unknown unit"):
        conversion_factor(unit, "t/d")


@pytest.mark.parametrize("reference", [0, 20])
@pytest.mark.parametrize(
    ("unit", "plain", "celsius"), [("Nm3/h", "m3/h", 0), ("NL", "L", 0), ("Sm³/d", "m3/d", 15), ("scfm", "cfm", 15.556)]
)
def test_a_norm_volume_has_its_own_reference(reference, unit, plain, celsius):
    def scale(**keys):
        return PLANT.updated(digester={"gas_reference_c": reference}, sensors={"biogas": keys}).sensor_scale("biogas")

    assert scale(unit=unit) == pytest.approx(scale(unit=plain, reference_c=celsius), rel=1e-5)
    assert scale(unit=unit, reference_c=25) == pytest.approx(scale(unit=plain, reference_c=25))


@pytest.mark.parametrize(
    ("measures", "unit", "scale"),
    [
        ("TS", "g/L", 10),
        ("VS", "mg/L", 1e4),
        ("TAC", "mg CaCO3/L", 1e3),
        ("TAC", "meq/L", 20),
        ("VFA", "g HAc/L", 1),
        ("NH4_N", "g/kg", 1),
        ("FOS", "mg/kg", 1e3),
    ],
)
def test_a_laboratorys_units(measures, unit, scale):
    assert PLANT.updated(sensors={measures: {"unit": unit}}).sensor_scale(measures) == pytest.approx(scale)


@pytest.mark.parametrize(("measures", "unit"), [("VS", "% TS"), ("VFA", "mg CaCO3/L")])
def test_another_basis_is_not_taken_for_ours(measures, unit):
    with pytest.raises(ao.InputError, match="unknown unit"):
        PLANT.updated(sensors={measures: {"unit": unit}})


def test_durations():
    spelled = {"1h 30min": 1.5, "1.5 H": 1.5, "2 days": 48, "1w": 168, "2 weeks": 336, "90 minutes": 1.5}
    assert {name: parse_duration(name) / timedelta(hours=1) for name in spelled} == spelled
    for wrong in ("1,5h", "1m", "15", "-1h", "1 month", "400d"):
        with pytest.raises(ValueError, match="should be a duration"):
            parse_duration(wrong)


def test_a_state_under_pyadm1odes_names(write, living):
    renamed = living.rename(PYADM1ODE_NAMES).to_frame().T
    assert {"S_co2", "S_nh4", "S_anion", "p_gas_ch4", "pTOTAL"} < set(renamed)
    assert check_state(ao.example_plant(), renamed.iloc[0]) == check_state(ao.example_plant(), living)
    assert read_state(write(text(renamed))) == living[list(ao.STATES)].to_dict()


def test_a_result_table_gives_the_state_at_the_logs_start(write, living):
    result = pd.DataFrame([living] * 3, pd.date_range("2026-05-04", periods=3, name="time")).assign(S_ac=[1, 2, 3])
    path, form = write(result.to_csv()), PLANT.updated(log={"decimal": ",", "delimiter": ";", "time": "Datum"}).log
    assert [read_state(path, form, pd.Timestamp(f"2026-05-{day}"))["S_ac"] for day in ("04", "05", "20")] == [1, 2, 3]
    with pytest.raises(ao.InputError, match=r"begins at 2026-05-04.*after the log does"):
        read_state(path, form, pd.Timestamp("2026-05-01"))
