import numpy as np
import pandas as pd
import pytest

import adm1opt as ao
from adm1opt.reconciliation.checks import compute_residuals
from adm1opt.reconciliation.comparison import MethodResult

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fit(data, quick_start):
    plant = ao.Plant.load(data / "pooled" / "plant.toml").updated(sensors={"TAC": {"rel_std": 0.5}})
    sample = pd.DataFrame(
        {"TAC": [12.0]}, pd.DatetimeIndex(["2026-01-01 14:13"], name="time")
    )  # Well after the feeding.
    log = plant.read_log(data / "pooled" / "online.csv", data / "pooled" / "feed.csv", sample)
    return ao.UKFSmoother().estimate(plant, log)


def test_a_report_is_made_where_readings_lie_between_the_rows(fit, tmp_path):
    assert not np.isin(fit.problem.used.end, fit.problem.times).all()
    check = ao.report(fit, tmp_path / "report.html")
    assert check.narrowing["pH"] < 0.3 and check.narrowing["K_S_su"] > 0.9
    assert "Doubt left" in (tmp_path / "report.html").read_text()


def test_a_table_is_held_against_readings_between_its_rows(fit):
    residuals = compute_residuals(MethodResult("table", fit.table), fit)
    assert residuals.query("sensor == 'TAC'")["fitted"].tolist() == pytest.approx(
        fit.readings.query("sensor == 'TAC'")["fitted"].tolist(), rel=1e-2
    )
