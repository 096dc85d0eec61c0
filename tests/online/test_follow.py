import re
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.digester.system import get_log


@pytest.fixture(scope="module")
def lines(short_twin):
    return short_twin.table.iloc[:70].to_csv().splitlines(keepends=True)


@pytest.fixture(scope="module")
def begun(short_twin, lines, tmp_path_factory):
    folder = tmp_path_factory.mktemp("begun")
    (folder / "log.csv").write_text("".join(lines[:31]))
    list(ao.follow(ao.UKF(), short_twin.plant, folder / "log.csv", out=folder / "out.csv", once=True, late="12h"))
    return folder


@pytest.fixture
def follow(short_twin, begun, tmp_path, monkeypatch):
    """In a folder where 30 rows have been done."""
    shutil.copytree(begun, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def call(*logs, estimator=None, plant=short_twin.plant, **options):
        options = {"out": "out.csv", "once": True, "late": "12h"} | options
        return ao.follow(estimator or ao.UKF(), plant, *logs or ["log.csv"], **options)

    return call


def append(text, name="log.csv"):
    with Path(name).open("a") as file:
        file.write(text)


def written(name="out.csv"):
    return pd.read_csv(name, index_col="time", parse_dates=True)


def equals(table, fit):
    assert list(table.columns) == list(fit.table.columns) and (table.index == fit.times[: len(table)]).all()
    assert table[fit.values.columns].to_numpy() == pytest.approx(fit.values.iloc[: len(table)].to_numpy(), rel=1e-8)


def test_rows_are_appended_as_they_come_and_half_a_line_is_waited_for(follow, lines, short_filtered):
    rows = follow(once=False)
    append(lines[31] + lines[32][:-9])
    assert next(rows).time == short_filtered.times[30] and len(written()) == 31
    append(lines[32][-9:] + lines[33] + lines[34][:7])
    assert len(list(islice(rows, 2))) == 2
    rows.close()
    assert not list(follow()) and len(written()) == 33
    equals(written(), short_filtered)


@pytest.mark.parametrize("cut", [0, 1, 700, 5000])
def test_rows_that_reached_the_disk_before_a_kill_are_not_repeated(follow, lines, short_filtered, cut):
    append("".join(lines[31:41]))
    rows = follow()
    list(islice(rows, 6))
    rows.close()  # before any checkpoint
    whole = Path("out.csv").read_bytes()
    Path("out.csv").write_bytes(whole[: len(whole) - cut])
    list(follow())
    assert Path("out.csv").read_bytes().startswith(whole) and len(written()) == 40
    equals(written(), short_filtered)


def test_a_value_typed_into_an_earlier_row_counts_from_then_on(follow, short_twin):
    table, before = short_twin.table.iloc[:32].copy(), Path("out.csv").read_bytes()
    table.loc[table.index[26], "TS"] += 0.3
    table.loc[table.index[27], "litter"] *= 1.5
    table.to_csv("log.csv")
    *_, now = follow()
    whole = ao.UKF().estimate(short_twin.plant, short_twin.plant.read_log(table))
    assert now.values.to_numpy() == pytest.approx(whole.values.iloc[-1], rel=1e-8)
    assert Path("out.csv").read_bytes().startswith(before)


def test_a_laboratory_file_does_not_run_ahead_of_the_first(follow, lines, short_twin):
    times = short_twin.table.index[[25, 33]] + pd.Timedelta("20min")
    pd.DataFrame({"TS": short_twin.truth["TS"].iloc[[25, 33]].to_numpy()}, times).to_csv("lab.csv")
    assert not list(follow("log.csv", "lab.csv"))
    append("".join(lines[31:37]))
    nows = list(follow("log.csv", "lab.csv"))
    whole = ao.UKF().estimate(short_twin.plant, short_twin.plant.read_log("log.csv", "lab.csv"))
    assert [now.time for now in nows] == list(whole.times[-7:])
    assert nows[-1].values.to_numpy() == pytest.approx(whole.values.iloc[-1], rel=1e-8)


def test_a_log_that_is_begun_anew_goes_on_where_the_old_one_ended(follow, lines, short_filtered):
    for last in (32, 35, 38):
        Path("log.csv").write_text(lines[0] + "".join(lines[31:last]))
        list(follow())
    assert len(written()) == 37
    equals(written(), short_filtered)


@pytest.mark.slow
def test_what_files_no_longer_hold_is_remembered(short_twin, tmp_path):
    """Beside a laboratory's file that reaches further back, with a dose that is still running and a rate that holds."""
    plant = short_twin.plant.updated(feeds={"maize": {"unit": "t", "period": "12h"}}, log={"zone": "Europe/Berlin"})
    table = short_twin.table.iloc[:32].drop(columns="TS").assign(maize=np.nan)
    table.iloc[26, 0], table.loc[table.index[1:], "litter"] = 5.0, np.nan
    lab, files = short_twin.table[["TS"]].iloc[[2, 29]], [tmp_path / "log.csv", tmp_path / "lab.csv"]
    for rows, analyses in ((table.iloc[:28], lab.iloc[:1]), (table.iloc[:0], lab.iloc[:1]), (table[28:], lab[1:])):
        rows.to_csv(files[0])
        analyses.to_csv(files[1])
        nows = list(ao.follow(ao.UKF(), plant, *files, out=tmp_path / "out.csv", once=True))
    whole = ao.UKF().estimate(plant, plant.read_log(table, lab))
    assert nows[-1].values.to_numpy() == pytest.approx(whole.values.iloc[-1], rel=1e-8)


def test_a_misdated_row_waits_for_another_and_a_log_that_goes_back_is_refused(follow, lines):
    told = []
    append(lines[31].replace("2026-01-06", "2026-01-16"))
    assert not list(follow(tell=told.append)) and "follows a long pause" in told[0]
    Path("log.csv").write_text("".join(lines[:33]))
    assert len(list(follow())) == 2
    Path("log.csv").write_text("".join(lines[:20]))
    with pytest.raises(ao.InputError, match="cannot take rows back"):
        list(follow())


def test_a_result_that_is_saved_again_meanwhile_stays_whole(follow, lines, short_filtered):
    rows = follow(once=False)
    append(lines[31] + lines[32])
    next(rows)
    Path("out.csv").write_bytes(Path("out.csv").read_bytes().replace(b"\n", b"\r\n"))
    next(rows)
    assert len(written()) == 32
    equals(written(), short_filtered)


def test_a_gap_in_the_file_is_a_gap(follow, lines, short_twin):
    append("".join(lines[50:]))
    *_, now = follow()
    whole = ao.UKF().estimate(short_twin.plant, short_twin.plant.read_log("log.csv"))
    assert get_log(whole.problem).gaps and now.std.to_numpy() == pytest.approx(whole.std.iloc[-1], rel=1e-8)


def test_faulty_cells_and_rows_are_set_aside_and_told_once(follow, lines, short_twin):
    table, told = short_twin.table.iloc[:37].astype(object), []
    table.loc[table.index[31], "pH"], table.loc[table.index[32], "maize"] = "Bad", -5
    faulty = table.to_csv().splitlines(keepends=True)
    faulty[34] = faulty[34][:40] + faulty[34]  # a line that was torn and begun again
    faulty[35] = faulty[35].replace("2026-01", "2026-13")
    rows = follow(once=False, tell=told.append)
    append("".join(faulty[31:37]))
    assert len(list(islice(rows, 4))) == 4
    append(faulty[37])
    now = next(rows)
    assert sorted(re.search(r"row (\d+)", message)[1] for message in told if "Set aside" in message) == [
        *("33", "34", "35", "36")
    ]
    table.loc[table.index[31], "pH"], table.loc[table.index[32], "maize"] = None, "#N/A"
    whole = ao.UKF().estimate(short_twin.plant, short_twin.plant.read_log(table.drop(table.index[[33, 34]])))
    assert now.values.to_numpy() == pytest.approx(whole.values.iloc[-1], rel=1e-8)


def test_misdated_rows_do_not_hold_up_the_others(follow, lines, short_filtered):
    told, wrong = [], [line.replace("2026", "2027", 1) for line in lines]
    append(wrong[31] + lines[32] + wrong[33] + wrong[34])
    assert [now.time for now in follow(tell=told.append)] == [short_filtered.times[31]] and "row 32" in told[0]
    Path("log.csv").write_text("".join(lines[:37]))
    *_, now = follow()
    assert now.values.to_numpy() == pytest.approx(short_filtered.values.iloc[35], rel=1e-8)


@pytest.mark.parametrize(
    "spoil",
    [lambda line: line[:23] + "\n", lambda line: line.replace(",", "+02:00,", 1), lambda line: line.replace(".", "\0")],
    ids=["cut short", "with an offset", "zero bytes"],
)
def test_one_odd_line_is_set_aside(follow, lines, short_filtered, spoil):
    told = []
    append(spoil(lines[31]) + lines[32])
    assert [now.time for now in follow(tell=told.append)] == [short_filtered.times[31]]
    assert len(told) == 1 and told[0].startswith("Set aside: log.csv, row 32")


def test_rows_in_the_future_are_held_back_however_many(follow, lines):
    append("".join(line.replace("2026", "2126", 1) for line in lines[31:]))
    assert not list(follow())


def test_rows_that_are_dated_ahead_are_taken_up_once_they_are_filled_in(follow, lines, short_filtered):
    dated = [line.partition(",")[0] + "," * line.count(",") + "\n" for line in lines]
    for filled in (33, 36):
        Path("log.csv").write_text("".join(lines[:filled] + dated[filled:50]))
        list(follow())
        assert len(written()) == filled - 1
    equals(written(), short_filtered)


def test_a_plant_file_that_reads_no_row_is_an_error(follow, lines):
    Path("days.csv").write_text(lines[0] + "1," + lines[1].partition(",")[2])
    with pytest.raises(ao.InputError, match="time_format"):
        list(follow("days.csv", out="days-out.csv", once=False))


def test_a_name_may_have_several_lines(short_twin, tmp_path):
    plant = short_twin.plant.updated(sensors={"pH": None, "pH\nvalue": {"measures": "pH"}})
    for count in (2, 4):
        short_twin.table[:count].rename(columns={"pH": "pH\nvalue"}).to_csv(tmp_path / "log.csv", encoding="utf-16")
        list(ao.follow(ao.UKF(), plant, tmp_path / "log.csv", out=tmp_path / "out.csv", once=True))
    assert written(tmp_path / "out.csv")["pH\nvalue_predicted"].count() == 4


def test_a_fault_in_the_file_is_told_and_outlasted(follow, lines):
    told = []

    def mend(message):
        told.append(message)
        Path("log.csv").write_text("".join(lines[:34]))

    rows = follow(once=False, tell=mend)
    append(lines[31])
    next(rows)
    Path("log.csv").unlink()
    assert len(list(islice(rows, 2))) == 2 and "log.csv: cannot be read" in told[0] and len(written()) == 33


def test_a_value_that_is_too_late_is_told(follow, lines):
    told, rows = [], follow("log.csv", "lab.csv", once=False, tell=lambda message: told.append(message))
    Path("lab.csv").write_text("time,TS\n")
    append(lines[31])
    next(rows)
    append("2026-01-05T02:30,9.0\n", "lab.csv")
    append(lines[32])
    next(rows)
    assert len(told) == 2 and "both are used" in told[0]
    assert "1 new or changed value(s) from before 2026-01-05" in told[1]


@pytest.mark.slow
def test_an_empty_file_is_waited_for(follow, lines):
    Path("new.csv").write_text(lines[0][:9])
    parts = iter([lines[0][9:], lines[1]])
    rows = follow("new.csv", out="new-out.csv", once=False, tell=lambda message: append(next(parts), "new.csv"))
    assert np.isfinite(next(rows)["FOS_TAC"]) and len(written("new-out.csv")) == 1


def test_what_would_mix_two_runs_is_refused(follow, lines, short_twin):
    before = Path("out.csv").read_bytes()
    Path("mine.csv").write_text("my own table\n")
    for options, cause in [
        ({"estimator": ao.MHE()}, "with the method ukf"),
        ({"estimator": ao.UKF(limit=0.3)}, "another limit"),
        ({"plant": short_twin.plant.updated(digester={"temperature_c": 30})}, "another plant"),
        ({"out": "mine.csv"}, "exists, but its checkpoint"),
        ({"out": "other.csv", "checkpoint": "out.csv.checkpoint"}, "lacks rows"),
        ({"out": "log.csv"}, "would be overwritten"),
    ]:
        with pytest.raises(ao.InputError, match=cause):
            list(follow(**options))
    append(lines[31])
    first = follow(once=False)
    next(first)
    with pytest.raises(ao.InputError, match="another run is writing"):
        list(follow())
    assert Path("out.csv").read_bytes().startswith(before) and Path("mine.csv").read_text() == "my own table\n"


@pytest.mark.slow
def test_the_command_resumes_after_a_kill(short_twin, lines, tmp_path):
    short_twin.plant.save(tmp_path / "plant.toml")
    (tmp_path / "log.csv").write_text("".join(lines[:41]))
    command = [
        sys.executable,
        "-m",
        "adm1opt",
        "follow",
        "plant.toml",
        "log.csv",
        "--out",
        "out.csv",
        "--horizon",
        "12h",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        said = list(islice(process.stdout, 8))
        process.kill()
    assert "solved" in said[0] and 0 < len(written(tmp_path / "out.csv")) < 40
    subprocess.run([*command, "--once"], cwd=tmp_path, check=True, capture_output=True)
    table = written(tmp_path / "out.csv")
    assert (table.index == short_twin.table.index[:40]).all() and (table["status"] == "solved").all()
