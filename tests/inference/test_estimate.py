import numpy as np
import pandas as pd
import pytest

import adm1opt as ao

REQUIRED = [*ao.STATES, "Q_gas", "Q_ch4", "Q_co2", "pH", "TS", "VFA", "TAC", "FOS_TAC"]


def test_the_table_has_a_row_for_each_time_and_every_column(short_twin, short_fit, tmp_path):
    short_fit.to_csv(tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert list(table.columns[:42]) == ["time", *ao.STATES]
    assert list(table["time"]) == [time.isoformat() for time in short_twin.table.index]
    assert np.isfinite(table[[*REQUIRED, "OLR", "HRT", "methane_yield", "I_nh3_ac"]]).all(axis=None)
    assert (table[[f"{name}_std" for name in REQUIRED]] > 0).all(axis=None)
    assert table["FOS_TAC"].to_numpy() == pytest.approx((table["VFA"] / table["TAC"]).to_numpy(), rel=1e-3)


def test_covariances_agree_with_the_standard_deviations(short_fit):
    time = short_fit.times[70]
    covariance = short_fit.covariance(time)
    assert list(covariance) == [*ao.STATES, *short_fit.parameters.index]
    assert np.linalg.eigvalsh(covariance).min() > -1e-12
    names = ["X_I", "S_IN", "S_hco3", "pH", "TAC"]
    assert np.sqrt(np.diag(short_fit.covariance(time, names))) == pytest.approx(
        short_fit.std.loc[time, names].to_numpy(), rel=0.02
    )


def test_parameters_say_what_the_log_informed(short_fit):
    assert {"K_S_su", "K_S_aa"} <= set(short_fit.uninformed)
    assert short_fit.parameters.loc["k_dis_PF", "informed"]
    assert (short_fit.parameters["narrowing"] < 1 + 1e-6).all()
    assert np.diag(short_fit.correlation) == pytest.approx(1)
    assert short_fit.correlation.loc["k_m_ac", "K_S_ac"] > 0


def test_a_filter_does_not_take_a_narrower_prior_for_information(tmp_path):
    twin = ao.twin(ao.example_plant(), "low_high", seed=1, days=2)
    fit = ao.UKF().estimate(twin.plant, twin.log)
    assert fit.problem.mixture.best.label == "roughly so"  # The second day shows that the file is right.
    assert {"K_S_su", "K_S_aa", "k_dec_fa"} <= set(fit.uninformed)
    ao.UKF().start(twin.plant, twin.log).save(tmp_path / "run.npz")
    resumed = ao.resume(tmp_path / "run.npz").now.parameters
    assert resumed["narrowing"]["K_S_su"] == pytest.approx(fit.parameters["narrowing"]["K_S_su"], rel=0.02)


def test_the_fitted_plant_is_a_plant_file(short_fit, tmp_path):
    short_fit.fitted_plant().save(tmp_path / "fitted.toml")
    fitted = ao.Plant.load(tmp_path / "fitted.toml")
    assert {name: fitted.value(name) for name in fitted.unknowns} == short_fit.parameters["value"].to_dict()


def test_a_mistyped_name_gets_a_suggestion(short_fit):
    with pytest.raises(KeyError, match="FOS_TAC"):
        short_fit["FOSTAC"]
    with pytest.raises(ao.InputError, match="S_ac"):
        short_fit.covariance(names=["S_acc"])
    with pytest.raises(ao.InputError, match="log's times"):
        short_fit.covariance("2030-01-01")
    assert short_fit.covariance("2026-01-06").equals(short_fit.covariance(short_fit.times[24]))


def test_the_plot_shows_estimate_readings_and_truth(short_twin, short_fit):
    (axes,) = short_fit.plot(["Q_gas"], truth=short_twin.truth).axes
    lines = {line.get_label(): line.get_ydata() for line in axes.lines}
    assert lines["readings"] == pytest.approx(24 * short_twin.table["biogas"].to_numpy())
    assert lines["estimate"] == pytest.approx(short_fit["Q_gas"].to_numpy())
    assert lines["truth"] == pytest.approx(short_twin.truth["Q_gas"].to_numpy())
