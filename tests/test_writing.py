import numpy as np
import pandas as pd
import pytest

from adm1opt.files import write_table


@pytest.mark.parametrize("rows", [0, 3, 2000, 40_001])
def test_a_table_of_any_length_is_written_whole_and_exactly(rows, tmp_path):
    times = pd.date_range("2026-01-01", periods=rows, freq="1min", name="time")
    table = pd.DataFrame(np.random.default_rng(0).lognormal(0, 9, (rows, 2)), times, ["a", "b"])
    write_table(table, tmp_path / "out.csv")
    read = pd.read_csv(tmp_path / "out.csv", index_col="time", dtype=str).map(float)
    assert list(read) == ["a", "b"] and list(read.index) == [time.isoformat() for time in times]
    assert np.array_equal(read, table)
