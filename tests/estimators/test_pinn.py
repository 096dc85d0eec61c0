from dataclasses import replace

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from oracles import assert_honest_bands

import adm1opt as ao
from adm1opt.adm1da.forms import QUASI_STEADY, SLOW_AMMONIA
from adm1opt.adm1da.parameters import KINETICS
from adm1opt.digester.model import variables_at
from adm1opt.digester.unknowns import build_estimation_model

torch = pytest.importorskip("torch")

from adm1opt.estimators.pinn import training  # noqa: E402
from adm1opt.estimators.pinn.loss import PhysicsGrid  # noqa: E402
from adm1opt.estimators.pinn.network import decode_outputs, encode_variables, list_network_outputs  # noqa: E402
from adm1opt.estimators.pinn.window_fit import InitialGuess, TrainingOptions, train_window  # noqa: E402
from adm1opt.inference.mesh import Mesh  # noqa: E402

pytestmark = pytest.mark.slow

HOUR = pd.Timedelta("1h")


def up_to(twin, row):
    return twin.log.between(end=twin.log.times[row])


def apart(fit, other):
    """The median over the states of the RMS distance between two fits, in the second one's standard deviations."""
    return (((fit.values - other.values) / other.std)[list(ao.STATES)] ** 2).mean().median() ** 0.5


@pytest.fixture(scope="module")
def fit(short_twin):
    return ao.PINN().estimate(short_twin.plant, short_twin.log.between(end="2026-01-10"))


@pytest.fixture(scope="module")
def early(short_twin):
    return ao.PINN(window="2d").estimate(short_twin.plant, up_to(short_twin, 36))


def retrained(fit, point, **effort):
    problem, effort = fit.results[0].problem, TrainingOptions(100, 0.1, 0, "cpu")._replace(**effort)
    guess = InitialGuess(point, np.zeros(problem.steps.values.shape), fit.windows[0].drift)
    return train_window(problem, Mesh.from_schedule(problem.steps, 1 / 3), guess, effort, lambda done: None)


@pytest.mark.parametrize("form", [QUASI_STEADY, SLOW_AMMONIA])
def test_what_is_solved_and_not_predicted_meets_the_cores_equations(reference_plant, living, form):
    model = build_estimation_model(
        reference_plant("pyadm1ode" if form is SLOW_AMMONIA else "conservative"), ao.Readings.merge()
    )
    inputs = model.inputs(np.full((20, 5), 4.0), model.nominal)
    z = encode_variables(model, variables_at(model, living), inputs[:1]) + np.random.default_rng(0).normal(
        0, 0.01, (20, 1)
    )
    lags = [list_network_outputs(model).index(name) for name in ("h2_per_co2", "ch4_per_co2")]
    z[:, lags] = 0
    y = decode_outputs(model, z, inputs)
    right = model.integrator.rhs(y, inputs)
    assert np.abs(right[:, model.layout.states.stop :]).max() < 1e-12 and encode_variables(
        model, y, inputs
    ) == pytest.approx(z)
    ratios = [form.states.index(name) for name in ("h2_per_co2", "ch4_per_co2")]
    assert np.abs(right[:, ratios] / y[:, ratios]).max() < 0.02  # per day; a lag of 1% would give about 1


def test_it_fits_the_readings_and_finds_what_collocation_finds(fit, short_twin):
    exact = ao.Collocation().transcribe(fit.problem).solve()
    assert fit.misfit["sigmas"].between(0.8, 1.15).all() and apart(fit, exact) < 0.4
    assert (fit.std / exact.std)[list(ao.STATES)].median().median() == pytest.approx(1, abs=0.1)
    assert_honest_bands([(fit.table, short_twin.truth)])
    assert (fit["S_cat"] == 0).all()


def test_training_finds_the_states_and_kinetics_from_a_start_that_is_far_off(fit):
    point, names = fit.trajectory.points[0].copy(), fit.problem.model.point_names
    for name, shift in {"k_dis_PS": 0.4, "k_m_ac": -0.3, "X_PS_ch": 0.3, "k_hyd_ch": -0.4}.items():
        point[names.index(name)] += shift
    piece, best = retrained(fit, point), fit.windows[0]
    losses = piece.history.sum(axis=1)
    assert losses[0] > 3 * losses[-1] and (np.diff(losses) > 0).sum() <= 1  # where it is weighed anew
    assert piece.history[-1, 0] == pytest.approx(best.history[-1, 0], rel=0.03)
    assert np.abs(piece.theta - best.theta).max() < 0.15 and not np.allclose(
        piece.network.centres, piece.reference.centres
    )


def test_the_gauss_newton_matrix_and_gradient_are_those_of_the_loss(early, monkeypatch):
    made, make = [], training.NormalEquations
    monkeypatch.setattr(training, "NormalEquations", lambda *given: made.append(make(*given)) or made[-1])
    retrained(early, early.trajectory.points[0])
    normal, at = made[0], made[0].at
    step = normal.solve(slope := normal.gradient(at.residuals))
    ahead, behind = (normal.take_step(sign * 1e-4 * step, 1.0).residuals for sign in (1, -1))
    assert (ahead.total - behind.total) / 2e-4 == pytest.approx(float(slope @ step), rel=0.02)
    curvature = sum(float((((a - b) / 2e-4) ** 2).sum()) for a, b in zip(ahead, behind, strict=True))
    assert curvature + float((step[-normal.sizes[3] :] ** 2).sum()) == pytest.approx(-float(slope @ step), rel=0.05)


def test_feeds_and_averages_fall_on_the_nodes_whole(linear_problem):
    problem = linear_problem(rel_std=0.1)
    layout = PhysicsGrid(problem, Mesh.from_schedule(problem.steps, 0.4), np.zeros((len(problem.grid), 1)))
    used = problem.used
    assert layout.control_parts.sum(axis=(1, 2)) @ np.diff(layout.nodes) == pytest.approx(5.0)
    assert layout.weights @ (2 * layout.nodes + 1) == pytest.approx(used.start + used.end + 1)


def test_it_checks_itself_by_simulation(fit):
    assert list(fit.gap.index) == list(ao.STATES) and 0 < fit.statistics["gap"] < 0.5
    bent = replace(
        fit.windows[0], theta=fit.windows[0].theta - 1.5 * np.isin(fit.problem.model.parameter_names, KINETICS[1::2])
    )
    with pytest.raises(ao.SolverError, match="from a simulation of its own"):
        ao.PINNFit.from_windows(fit.settings, fit.problem, [type(fit.results[0]).from_fit(fit.problem, bent)])


def test_training_that_does_not_settle_is_a_failure(fit):
    with pytest.raises(ao.SolverError, match="did not settle"):
        retrained(
            fit, fit.trajectory.points[0] + 0.3 * np.isin(fit.problem.model.point_names, KINETICS[8:]), max_steps=1
        )


def test_training_that_is_stuck_is_a_failure(fit, monkeypatch):
    monkeypatch.setattr(training, "MAX_DISTANCE", 1e-6)
    with pytest.raises(ao.SolverError, match="did not settle in 0 steps"):
        retrained(fit, fit.trajectory.points[0] + 0.3 * np.isin(fit.problem.model.point_names, KINETICS[8:]))


def test_a_wrong_unit_is_never_an_estimate(short_twin):
    plant = short_twin.plant.updated(sensors={"biogas": {"unit": "m3/min"}})
    with pytest.raises(ao.InputError, match=r"biogas .* check its unit"):
        ao.PINN(max_steps=20).estimate(plant, plant.read_log(short_twin.table.iloc[:20]))


def test_history_is_kept_and_a_seed_repeats(early):
    assert (
        list(early.history.columns) == ["data", "physics", "prior", "loss"]
        and early.history["loss"].iloc[-1] < early.history["loss"].iloc[0]
    )
    state = torch.get_rng_state()
    first, again, other = (retrained(early, early.trajectory.points[0], seed=seed).network for seed in (1, 1, 2))
    assert np.array_equal(first.weights, again.weights) and not np.allclose(first.centres, other.centres)
    assert torch.equal(state, torch.get_rng_state())


def test_it_answers_at_any_time_within_the_log(fit):
    rows = fit.at(fit.times[[0, 50, 51]])
    pd.testing.assert_frame_equal(
        rows, fit.table.loc[rows.index, rows.columns], check_index_type=False, check_freq=False
    )
    between = fit.at("2026-01-07T02:30").iloc[0]
    assert between["X_PS_ch"] == pytest.approx(rows["X_PS_ch"].iloc[1:].mean(), rel=1e-3)
    with pytest.raises(ao.InputError, match="outside the log"):
        fit.at("2026-02-01")


def test_rows_without_readings_are_a_forecast(early, short_twin):
    table = short_twin.table.iloc[:47].copy()
    table.loc[table.index[37] :, list(short_twin.plant.sensors)] = np.nan
    ahead, ensemble = early.update(short_twin.plant.read_log(table)), early.forecast(table.iloc[36:])
    assert ahead["Q_gas"].iloc[-1] == pytest.approx(ensemble["Q_gas"].iloc[-1], abs=2 * ahead.std["Q_gas"].iloc[-1])
    assert ahead.std["Q_gas"].iloc[-1] > 1.2 * ahead.std["Q_gas"].iloc[20]


def test_an_update_trains_on_while_the_window_grows_or_slides(early, short_twin, monkeypatch):
    monkeypatch.setattr(ao.EnsembleStart, "__call__", None)  # an update must not search again
    next_hour = early.update(up_to(short_twin, 37))
    assert len(next_hour.windows) == 1 and next_hour.statistics["steps"] <= 3
    slid, grown = (early.update(up_to(short_twin, 60), sliding=sliding) for sliding in (True, False))
    assert len(grown.windows) == 1 and slid.windows[-1].start > 0 and slid.times[-1] == short_twin.log.times[60]
    assert np.abs((slid.values - grown.values) / grown.std)[list(ao.STATES)].iloc[-1].median() < 0.3
    # The log hardly shows propionate, so the two differ in its level, and its band is in proportion to that.
    shares = [(fit.std / fit.values.abs().clip(lower=1e-9))[list(ao.STATES)].iloc[-1] for fit in (slid, grown)]
    assert shares[0].to_numpy() == pytest.approx(shares[1], rel=0.5, abs=1e-9)
    for _ in range(2):
        slid = slid.update(up_to(short_twin, len(slid.times) + 11))
    assert [a.until for a in slid.windows[:-1]] == [b.start for b in slid.windows[1:]] and len(slid.windows) > 2
    with pytest.raises(ao.InputError, match="should be the fitted log"):
        early.update(short_twin.log.between(start="2026-01-05T05:00"))


def test_a_long_log_is_covered_window_by_window_and_a_corrected_one_again(early, fit, short_twin):
    whole = early.update(short_twin.log.between(end="2026-01-10"))
    assert len(whole.windows) >= 3 and whole.misfit["sigmas"].max() < 1.15
    assert np.abs((whole.values - fit.values) / fit.std)[list(ao.STATES)].iloc[-1].median() < 1
    table = short_twin.table.iloc[:121].copy()
    table.loc[: table.index[20], "TS"] += 0.2
    assert whole.update(short_twin.plant.read_log(table))["TS"].iloc[10] > whole["TS"].iloc[10] + 0.03


def test_an_update_keeps_the_prior_that_its_parameters_are_measured_against(early, short_twin):
    later = early.update(up_to(short_twin, 37))
    assert later.parameters["prior_std"].to_numpy() == pytest.approx(early.parameters["prior_std"], rel=0.05)
    assert [rival.weight for rival in later.problem.hindsight.rivals] == [
        rival.weight for rival in early.problem.hindsight.rivals
    ]


def test_an_update_sets_spikes_aside_wherever_they_are(early, short_twin):
    table = short_twin.table.iloc[:39].copy()
    table.loc[table.index[10], "pH"], table.loc[table.index[37:], "biogas"] = 0.74, 0
    assert early.update(short_twin.plant.read_log(table)).set_aside["value"].tolist() == [0.74, 0, 0]


def test_a_sensor_is_not_lost_between_windows(short_twin):
    plant = short_twin.plant.updated(sensors={"TS": {"averaged": True, "period": "1d"}})
    with pytest.raises(ao.InputError, match="most averages of TS outlast a window"):
        ao.PINN(window="12h").estimate(plant, plant.read_log(short_twin.table.iloc[:4]))


def test_a_saved_fit_opens_whole_and_goes_on_alike(early, short_twin, tmp_path):
    early.save(tmp_path / "fit")
    loaded = ao.PINN.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.table, early.table, check_index_type=False, check_freq=False)
    first, second = (normal.update(up_to(short_twin, 40)).table for normal in (early, loaded))
    pd.testing.assert_frame_equal(first, second)
    (tmp_path / "cut").write_bytes((tmp_path / "fit").read_bytes()[:9000])
    with pytest.raises(ao.InputError, match="cut: is not an adm1opt PINN file"):
        ao.PINN.load(tmp_path / "cut")


def test_a_file_of_the_first_format_still_opens(data):
    assert ao.PINN.load(data / "pinn-1.npz").misfit["sigmas"].between(0.5, 1.3).all()


def test_dropout_gives_other_bands(fit):
    dropped = ao.PINNFit.from_windows(ao.PINN(bands="dropout"), fit.problem, fit.results)
    assert dropped.values.equals(fit.values) and 0 < dropped.std["S_ac"].mean() < fit.std["S_ac"].mean()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_each_windows_network_loads_in_omlt(early, short_twin, tmp_path):
    onnx, omlt = pytest.importorskip("onnx"), pytest.importorskip("omlt")
    from omlt.io import load_onnx_neural_network
    from omlt.neuralnet import ReducedSpaceSmoothNNFormulation

    batched = {"input_names": ["day"], "dynamic_axes": {"day": {0: "rows"}}}
    for piece in early.update(up_to(short_twin, 72)).windows:
        day = torch.tensor([[0.3 * piece.start + 0.7 * piece.end]], dtype=torch.float64)
        torch.onnx.export(piece.network.module(), (day,), tmp_path / "net.onnx", dynamo=False, **batched)
        net = load_onnx_neural_network(onnx.load(tmp_path / "net.onnx"), input_bounds={0: (piece.start, piece.end)})
        m = pyo.ConcreteModel()
        m.net = omlt.OmltBlock()
        m.net.build_formulation(ReducedSpaceSmoothNNFormulation(net))
        for variable in (*m.net.inputs.values(), *m.net.scaled_inputs.values()):
            variable.value = day.item()
        last = m.net.layer[id(list(net.layers)[-1])]
        assert [pyo.value(z) for z in last.z.values()] == pytest.approx(piece.network(day.numpy()[0])[0], abs=1e-9)


def test_pulses_averages_and_missing_readings():
    feeds = {name: {"unit": "t"} for name in ao.example_plant().feeds}
    plant = ao.example_plant().updated(feeds=feeds, sensors={"biogas": {"averaged": True}})
    plant = plant.updated(estimate={"parameters": ["kinetics"]})  # So the meter is known to be true.
    twin = ao.twin(plant, "stable_low", seed=2, days=3, every={"methane": "12h", "TS": "2d"})
    fit = ao.PINN().estimate(twin.plant, twin.log)
    assert ((fit["Q_gas"] / twin.truth["Q_gas"] - 1) ** 2).mean() ** 0.5 < 0.02 and fit.statistics["gap"] < 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"window": "1h"}, "12h to 12d"),
        ({"bands": "wide"}, "laplace"),
        ({"seed": -1}, "seed"),
        ({"device": "gpu"}, "'gpu'"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(ao.InputError, match=cause):
        ao.PINN(**settings)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_network(early):
    first, second = (retrained(early, early.trajectory.points[0], device=device) for device in ("cpu", "cuda"))
    assert first.theta == pytest.approx(second.theta, abs=1e-2)
