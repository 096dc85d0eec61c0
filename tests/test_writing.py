"""Writing tables, and folders of results."""

import json

import numpy as np
import pandas as pd
import pytest

from adm1opt import results
from adm1opt.errors import InputError
from adm1opt.results import ResultFolder, write_table


@pytest.mark.parametrize("rows", [0, 3, 2000, 40_001])
def test_a_table_of_any_length_is_written_whole_and_exactly(rows, tmp_path):
    times = pd.date_range("2026-01-01", periods=rows, freq="1min", name="time")
    table = pd.DataFrame(np.random.default_rng(0).lognormal(0, 9, (rows, 2)), times, ["a", "b"])
    write_table(table, tmp_path / "out.csv")
    read = pd.read_csv(tmp_path / "out.csv", index_col="time", dtype=str).map(float)
    assert list(read) == ["a", "b"] and list(read.index) == [time.isoformat() for time in times]
    assert np.array_equal(read, table)


@pytest.mark.parametrize("rows", [0, 3, 2000, 40_001])
def test_times_in_days_are_written_exactly(rows, tmp_path):
    table = pd.DataFrame({"a": np.arange(rows) / 7}, pd.Index(np.arange(rows) / 24, name="time"))
    write_table(table, tmp_path / "out.csv")
    read = pd.read_csv(tmp_path / "out.csv", dtype=str).map(float)
    assert list(read) == ["time", "a"] and np.array_equal(read, table.reset_index())


def test_a_long_part_is_split_like_a_long_table(tmp_path, monkeypatch):
    table = pd.DataFrame({"a": np.arange(50_000) / 3}, pd.date_range("2026", periods=50_000, freq="min", name="time"))
    write_table(table, tmp_path / "whole.csv")
    lengths, as_csv = [], results.format_csv
    monkeypatch.setattr(results, "format_csv", lambda part, header: lengths.append(len(part)) or as_csv(part, header))
    write_table(iter([table.iloc[:45_000], table.iloc[45_000:]]), tmp_path / "parts.csv")
    assert max(lengths) <= 20_000 and (tmp_path / "parts.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


FOLDER = ResultFolder("run.json", lambda old: old["tables"])
RECORD = {"format": 1, "provenance": {}}


def read_texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name != "run.json"}


def test_a_reused_folder_holds_one_run_and_the_users_files(tmp_path):
    FOLDER.write(tmp_path, dict.fromkeys(["again", "stale", "changed", "read"], "first"), RECORD)
    (tmp_path / "changed").write_text("mine")
    (tmp_path / "notes").write_text("mine")
    FOLDER.write(tmp_path, {"again": "second"}, RECORD, [tmp_path / "read"])
    assert read_texts(tmp_path) == {"again": "second", "changed": "mine", "notes": "mine", "read": "first"}
    FOLDER.write(tmp_path, {"other": "third"}, RECORD)
    assert read_texts(tmp_path) == {"other": "third", "changed": "mine", "notes": "mine"}


@pytest.mark.parametrize("name", ["table", "new", "run.json"])
def test_a_file_that_no_run_left_so_is_not_replaced(tmp_path, name):
    FOLDER.write(tmp_path, {"table": "first"}, RECORD)
    (tmp_path / name).write_text("[1]")
    before = read_texts(tmp_path)
    with pytest.raises(InputError, match="would be overwritten"):
        FOLDER.write(tmp_path, {"table": "second", "new": "second"}, RECORD)
    assert read_texts(tmp_path) == before and (tmp_path / name).read_text() == "[1]"


def test_a_folder_from_before_the_digests_is_reused(tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "run.json").write_text(json.dumps(RECORD | {"tables": ["again", "stale", "../outside", None]}))
    for name in ("again", "stale", "notes", "../outside"):
        (out / name).write_text("old")
    FOLDER.write(out, {"again": "new"}, RECORD)
    assert read_texts(out) == {"again": "new", "notes": "old"} and (tmp_path / "outside").exists()


def test_a_run_that_cannot_be_written_leaves_the_earlier_one_whole(tmp_path):
    FOLDER.write(tmp_path, {"a": "first", "b": "first"}, RECORD)
    with pytest.raises(InputError, match="cannot be written"):
        FOLDER.write(tmp_path, {"a": "second", "c" * 250: "second"}, RECORD)
    assert read_texts(tmp_path) == {"a": "first", "b": "first"}
