"""Logs and states as people save them."""

import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adm1opt.adm1da.species import STATES
from adm1opt.errors import InputError
from adm1opt.logs import sheets
from adm1opt.logs.state import read_state

HEADER = "time,slurry,Q_gas,pH\n"
ROWS = ["2026-01-12T23:00,12.5,1185,7.506\n", "2026-01-13T00:00,13,1201.5,\n", "2026-01-13T01:00,0,990,7.4\n"]
CLEAN = HEADER + "".join(ROWS)
FRAME = pd.read_csv(io.StringIO(CLEAN), parse_dates=["time"])
TIMES = FRAME["time"].dt


def assert_clean(log):
    assert list(log.times) == list(FRAME["time"])
    assert log.feed.values.tolist() == [[12.5], [13], [0]]
    assert log.readings.value.tolist() == [1185, 7.506, 1201.5, 990, 7.4]


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";").replace(".", ",").replace("1185", "1.185"),
    "tabs": CLEAN.replace(",", "\t"),
    "thousands": CLEAN.replace("1185", '"1,185"').replace("1201.5", "1 201.5"),
    "title": 'Export; "time"\n\n' + CLEAN,
    "units": HEADER + ",t/d,m3/d,-\n" + "".join(ROWS),
    "header spelling": CLEAN.replace(HEADER, " Time , SLURRY,Q gas ,ph\n"),
    "empty rows and notes": CLEAN.replace("\n", "\n,,,\n\n") + "Total,25.5,,\nchecked weekly\n",
    "trailing commas": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "unsorted and repeated": HEADER + "".join(ROWS[::-1]) + CLEAN,
    "split row": CLEAN.replace("1185,", "1185,\n2026-01-12T23:00,,,"),
    "n/a": CLEAN.replace("1201.5,", "1201.5,N/A"),
    "end of day": CLEAN.replace("13T00:00", "12T24:00"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_csv(plant, write, text):
    assert_clean(plant.read_log(write(text)))


@pytest.mark.parametrize(
    "pattern",
    [
        "%d.%m.%Y %H:%M",
        "%d.%m.%y %H:%M:%S",
        "%m/%d/%Y %I:%M %p",
        "%d/%m/%y %H:%M",
        "%d-%b-%Y %H:%M",
        "%a, %B %d, %Y %H:%M",
    ],
)
def test_date_spellings(plant, pattern):
    assert_clean(plant.read_log(FRAME.assign(time=TIMES.strftime(pattern))))


@pytest.mark.parametrize(
    "columns",
    [
        {"date": TIMES.strftime("%d.%m.%Y"), "clock": TIMES.strftime("%H:%M")},
        {"date": TIMES.normalize(), "clock": TIMES.time},
        {"Day": TIMES.day, "Month": TIMES.month, "Year": TIMES.year * 1.0, "Hour": TIMES.hour},
        {"y": TIMES.year, "m": TIMES.month, "d": TIMES.day, "h": TIMES.hour, "min": TIMES.minute},
    ],
)
def test_time_in_several_columns(plant, columns):
    assert_clean(plant.updated(log={"time": list(columns)}).read_log(FRAME.drop(columns="time").assign(**columns)))


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (CLEAN.replace("time", "Timestamp"), {"time": "Timestamp"}, "time.*did you mean 'Timestamp'"),
        (CLEAN.replace("1201.5,", "1201.5,>14"), {"missing": [">14"]}, "missing"),
        (CLEAN.replace("1201.5,", "1201.5,Bad") + "2026-01-13T01:00,,-99.0,", {"missing": [-99, "bad"]}, "missing"),
        (CLEAN.replace(",", ";").replace("12.5", "12,5"), {"decimal": "."}, "decimal"),
        (CLEAN.replace("T", "h").replace(":", ""), {"time_format": "%Y-%m-%dh%H%M"}, "time_format"),
        (FRAME.assign(time=[46034.958333, 46035, 46035.041667]).to_csv(), {"time_format": "excel"}, "time_format"),
    ],
    ids=range(6),
)
def test_the_message_names_the_key_that_settles_it(plant, write, content, keys, message):
    with pytest.raises(InputError, match=rf"log.csv.*\[log\] {message}"):
        plant.read_log(write(content))
    assert_clean(plant.updated(log=keys).read_log(write(content)))


def test_day_and_month_are_never_guessed(plant, write):
    path = write(HEADER + "01/02/2026,1,,\n01/03/2026,1,,\n")
    with pytest.raises(InputError, match=r"row 2: date '01/02/2026' can be read in two ways; set \[log\] date_order"):
        plant.read_log(path)
    assert plant.updated(log={"date_order": "mdy"}).read_log(path).days[-1] == 1
    assert plant.updated(log={"date_order": "dmy"}).read_log(path).days[-1] == 28
    assert plant.read_log(path, write(HEADER + "01/13/2026,1,,\n", "later.csv")).days.tolist() == [0, 1, 11]
    with pytest.raises(InputError, match="date_order"):
        plant.read_log(write(HEADER + "26/01/13,1,,\n26/01/14,1,,\n"))


def test_a_lone_separator_is_never_guessed(plant, write):
    path = write("time;slurry;Q_gas;pH\n2026-01-01;12;1.185;\n")
    with pytest.raises(InputError, match=r"row 2: Q_gas '1.185' can be read in two ways"):
        plant.read_log(path)
    assert plant.updated(log={"decimal": ","}).read_log(path).readings.value.tolist() == [1185]


@settings(derandomize=True, max_examples=20, database=None, deadline=None)
@given(st.floats(-1e9, 1e9), st.sampled_from(["{!r}", "{:.2f}", "{:,.4f}", "{:.3e}"]), st.booleans())
def test_numbers_are_read_exactly(plant, value, spelling, german):
    text = spelling.format(value)
    cells = [cell.translate(str.maketrans(".,", ",.")) if german else cell for cell in ("0.5", text)]
    log = plant.read_log(pd.DataFrame([["2026-01-01", *cells, ""]], columns=FRAME.columns))
    assert log.readings.value.tolist() == [float(text.replace(",", ""))]


def test_other_containers(plant, write, tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        FRAME.drop(columns="pH").to_excel(book, sheet_name="SCADA", startrow=2)
        FRAME[["time", "pH"]].dropna().to_excel(book, sheet_name="Lab", index=False)
    FRAME.set_index("time").to_parquet(tmp_path / "log.parquet")
    daily = [write(HEADER + row, f"{i}.csv") for i, row in enumerate(ROWS)]
    assert_clean(plant.read_log(tmp_path / "log.xlsx"))
    assert_clean(plant.read_log(tmp_path / "log.parquet"))
    assert_clean(plant.read_log(FRAME.set_index("time").rename_axis(None)))
    assert_clean(plant.read_log(*daily, *daily, write(HEADER, "none.csv"), FRAME, tmp_path / "log.xlsx"))
    (note,) = plant.updated(log={"sheets": ["scada", "lab"]}).read_log(tmp_path / "log.xlsx").notes
    assert note.endswith("log.xlsx: [log] sheets leaves out 'About'")
    with pytest.raises(InputError, match="no column 'pH'"):
        plant.updated(log={"sheets": "scada"}).read_log(tmp_path / "log.xlsx")


@pytest.mark.parametrize("step", [1, -1])
def test_the_repeated_hour(plant, step):
    times = pd.date_range("2026-10-25 01:00", periods=8, freq="30min", tz="Europe/Berlin")
    frame = pd.DataFrame({"time": times.tz_localize(None), "slurry": 1, "Q_gas": range(8), "pH": None})[::step]
    with pytest.raises(InputError, match=r"\[log\] zone"):
        plant.read_log(frame)
    log = plant.updated(log={"zone": "Europe/Berlin"}).read_log(frame)
    assert list(log.times) == list(times)
    assert log.readings.value.tolist() == list(range(8))


def test_offsets(plant, write):
    path = write(HEADER + "2026-03-29T01:00+01:00,1,,\n2026-03-29T03:00+0200,1,,\n2026-03-29T02:00Z,1,,\n")
    assert [time.isoformat()[11:] for time in plant.read_log(path).times] == [f"0{h}:00:00+01:00" for h in (1, 2, 3)]
    assert len(plant.read_log(path, start="2026-03-29T02:00").times) == 2
    with pytest.raises(InputError, match=r"DataFrame 2.*no UTC offset.*zone"):
        plant.read_log(path, FRAME[["time", "pH"]])
    assert plant.updated(log={"zone": "Europe/Berlin"}).read_log(path, FRAME).times[-1].hour == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "has no rows"),
        (CLEAN.replace("Q_gas", "Qgas"), "no column 'Q_gas'; did you mean 'Qgas'"),
        (CLEAN.replace("pH", "pH,pH"), "columns 4 and 5 are both named 'pH'"),
        ("Title\n" + CLEAN.replace("990", "off"), "row 5: Q_gas 'off' is not a number"),
        (CLEAN.replace("990", "1e999"), "row 4: Q_gas '1e999' is infinite"),
        (CLEAN.replace(",13,", ",-13,"), "row 3: slurry '-13.0' is negative"),
        (CLEAN.replace("12.5", "12,5"), "row 2: has more cells than the header"),
        (CLEAN.replace("1201.5", "1201,5"), "row 3: has more cells than the header"),
        ("Title\n" + CLEAN.replace("7.4", "7,4,0"), "row 5: has more cells than the header"),
        (CLEAN.replace("990", '"990'), "row 4: Q_gas '″990' is not a number"),
        (CLEAN.replace("13T01", "32T01"), "row 4: time '2026-01-32T01:00' is not a date"),
        (CLEAN + ",1,,\n", "row 5: time '' is not a date"),
        (CLEAN + ROWS[0].replace("1185", "1186"), "row 5: Q_gas is 1186 at 2026-01-12T23:00:00, but 1185 in .*row 2"),
        (HEADER + "2026-01-01,,1,7\n", "feed 'slurry' has no value"),
    ],
    ids=lambda value: value[-30:],
)
def test_faults_name_the_row(plant, write, content, message):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        plant.read_log(write(content))


@pytest.mark.parametrize("name", ["log.xlsx", "log.parquet", "log.xls"])
def test_damaged_files(plant, write, name):
    with pytest.raises(InputError, match=f"{name}: .*cannot be read"):
        plant.read_log(write(CLEAN, name))


def test_binary_cells(plant):
    with pytest.raises(InputError, match="DataFrame: pH holds binary data"):
        plant.read_log(FRAME.assign(pH=b"\xff"))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_limits(plant, write, monkeypatch, limit):
    monkeypatch.setattr(sheets, limit, 2)
    with pytest.raises(InputError, match="limit"):
        plant.read_log(write(CLEAN))


def test_state(write):
    state = dict.fromkeys(STATES, 0.25) | {"S_an": -0.125}
    frame = pd.DataFrame([state]).assign(note="spun up")
    assert read_state(write(frame.to_csv(sep=";", decimal=","))) == state
    for bad, message in [
        (pd.concat([frame, frame]), "one row of numbers, but there are 2"),
        (frame.rename(columns={"S_IC": "S_ic2"}), "no column 'S_IC'; did you mean 'S_ic2'"),
        (frame.assign(X_ac=-1), "row 2: X_ac '-1' is negative"),
        (frame.assign(X_ac=None), "row 2: X_ac '' is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            read_state(write(bad.to_csv()))
