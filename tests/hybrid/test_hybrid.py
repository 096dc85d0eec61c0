import runpy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.digester.setup import build_problem
from adm1opt.digester.unknowns import build_plain_model
from adm1opt.hybrid.fitting import find_formula

pytestmark = pytest.mark.usefixtures("quick_start")
TIMES = np.linspace(0, 5, 21)


def example(name):
    return runpy.run_path(f"{Path(__file__).parents[2]}/examples/hybrid/{name}.py")["main"]


def chain(v, ops):
    """`a` turns into `b`, which drains."""
    rates = {"a": v["feed"] - v["rate"], "b": v["rate"] - v["drain"]}
    return ao.Equations(rates, {"drain": v["drain"] - 0.3 * v["b"]}, {"total": v["a"] + v["b"]})


MODEL = ao.Hybrid(chain, ["a", "b"], {"rate": ao.Network("a", hidden=(3,))}, ["drain"], ["feed"])
TRUE = replace(MODEL, learned={"rate": ao.Formula("a", [0.8], products=[[("linear", "a")]])})
FEED = np.where(TIMES < 3, 0.1, 1.0)


@pytest.fixture(scope="module")
def truth():
    return TRUE.predict({"a": 2, "b": 0.5}, TIMES, {"feed": FEED})


@pytest.fixture(scope="module")
def batch(truth):
    table = truth[["b", "total"]].assign(feed=FEED) + np.random.default_rng(0).normal(size=(21, 3)) * [0.005, 0.005, 0]
    return ao.Batch(table.assign(total=table["total"].where(np.arange(21) % 5 == 0)))


def test_a_prediction_is_the_exact_solution(truth):
    assert truth["a"].loc[:3].to_numpy() == pytest.approx(0.125 + 1.875 * np.exp(-0.8 * TIMES[:13]), rel=5e-4)
    assert truth["rate_slack"].abs().max() < 1e-8


@pytest.mark.parametrize("method", ["simultaneous", "sequential"])
def test_a_rate_is_learned_from_a_partly_read_run_with_an_unknown_start(truth, batch, method):
    fit = MODEL.fit(batch, {"b": 0.005, "total": 0.005}, method=method)
    assert fit.terms["rate"](truth).to_numpy() == pytest.approx(truth["rate"].to_numpy(), rel=0.06, abs=0.03)
    assert fit.tables[0]["a"].to_numpy() == pytest.approx(truth["a"].to_numpy(), abs=0.02)


def test_a_term_gives_way_to_a_path_constraint_only_where_it_must(truth):
    held = replace(TRUE, bounds={"drain": (None, 0.35)}).predict({"a": 2, "b": 0.5}, TIMES, {"feed": FEED})
    assert truth["drain"].max() > 0.4 and held["drain"].max() < 0.35 + 1e-7 and held["rate_slack"].min() < -0.2
    assert held["a"].loc[:0.5].to_numpy() == pytest.approx(truth["a"].loc[:0.5].to_numpy(), rel=1e-3)


def test_a_coarse_mesh_does_not_bend_a_constant():
    def swing(v, ops):
        return {"x": v["speed"], "speed": -v["damping"] * v["speed"] - 25 * v["x"]}

    times = np.linspace(0, 10, 41)
    omega = (25 - 0.01) ** 0.5
    read = pd.DataFrame(
        {"x": np.exp(-0.1 * times) * (np.cos(omega * times) + 0.1 / omega * np.sin(omega * times))}, times
    )
    model = ao.Hybrid(swing, ["x", "speed"], {"damping": ao.Formula.constant(1)})
    fit = model.fit(ao.Batch(read, {"x": 1, "speed": 0}), {"x": 0.3})
    assert fit.terms["damping"].weights[0] == pytest.approx(0.2, rel=0.02) and fit.statistics["elements"] > 100


@pytest.mark.parametrize(("size", "pace"), [(1e6, 1e-5), (1e-6, 1e5)])
def test_units_do_not_matter(size, pace):
    model = ao.Hybrid(lambda v, ops: {"a": -v["r"], "b": v["r"]}, ["a", "b"], {"r": ao.Network("a", hidden=(2,))})
    read = pd.DataFrame({"b": size * (1 - np.exp(-TIMES / 2))}, pace * TIMES)
    fit = model.fit(ao.Batch(read, {"b": 0, "a": size}), {"b": 0.002 * size})
    assert fit.predict(fit.tables[0].iloc[0], read.index)["b"].to_numpy() == pytest.approx(
        read["b"].to_numpy(), abs=0.01 * size
    )


@dataclass(frozen=True)
class Power(ao.Term):
    def value(self, x, weights, ops):
        return weights[0] * x[0] ** weights[1]


def test_another_learner_trains_exports_and_is_stored(batch, tmp_path):
    pytest.importorskip("omlt")
    fit = replace(MODEL, learned={"rate": Power("a", (1, 2))}).fit(batch, {"b": 0.005, "total": 0.005})
    assert fit.terms["rate"].weights == pytest.approx((0.8, 1), abs=0.02)
    fit.export("rate", tmp_path / "rate.onnx")
    assert ao.Surrogate.load(tmp_path / "rate.onnx")(a=1.5)["rate"].item() == pytest.approx(
        fit.terms["rate"]({"a": 1.5})
    )
    plant = ao.example_plant().updated(learned={"hyd_ch": replace(fit.terms["rate"], inputs=["pH"])})
    plant.save(tmp_path / "plant.toml")
    assert ao.Plant.load(tmp_path / "plant.toml") == plant != ao.example_plant()


def test_a_networks_weights_go_unit_by_unit_with_the_bias_first():
    """Plant files store them in this order."""
    weights = [0.1, 0.2, 0.3, -0.4, 0.5, 0.6, 0.7, 0.8, -0.9]
    network = ao.Network(["a", "b"], weights, [(-1, 1), (0, 4)], hidden=(2,), offset=1, factor=2)
    first, second = np.tanh([0.1 + 0.2 * 0.25 + 0.3 * 0.5, -0.4 + 0.5 * 0.25 + 0.6 * 0.5])
    assert network({"a": 0.25, "b": 3}) == pytest.approx(1 + 2 * (0.7 + 0.8 * first - 0.9 * second), rel=1e-12)


def test_a_network_exports(batch, tmp_path):
    pytest.importorskip("omlt")
    fit = MODEL.fit(batch, {"b": 0.005, "total": 0.005})
    fit.export("rate", tmp_path / "rate.onnx")
    exported = ao.Surrogate.load(tmp_path / "rate.onnx")(a=1.5)["rate"].item()
    assert exported == pytest.approx(fit.terms["rate"]({"a": 1.5}), rel=1e-12)


def test_a_term_that_cannot_explain_the_readings_is_refused(batch):
    with pytest.raises(ao.SolverError, match="misses the readings"):
        replace(MODEL, learned={"rate": ao.Formula.constant(0.5)}).fit(batch, {"b": 0.005, "total": 0.005})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda batch: replace(MODEL, inputs=["food"]), "use 'feed', which is not named"),
        (lambda batch: replace(MODEL, states=["a", "b", "c"]), "rates of a, b, c"),
        (lambda batch: replace(MODEL, learned={"rate": ao.Network("rate")}), "depends on a learned term"),
        (lambda batch: replace(MODEL, bounds={"totl": (0, 1)}), "did you mean 'total'"),
        (lambda batch: MODEL.fit(batch, {"b": 0.1}), "above 0 for total"),
        (lambda batch: MODEL.fit(ao.Batch(batch.table[["b"]]), {"b": 0.1}), "needs the input feed"),
        (lambda batch: MODEL.fit(batch, {"b": 0.1}, method="shooting"), "'simultaneous' or 'sequential'"),
        (lambda batch: ao.Batch(batch.table, inputs={"feed": 1}), "give it once"),
        (lambda batch: ao.Hybrid(lambda v, ops: {"a": np.sin(v["a"])}, "a"), "without math, NumPy"),
        (lambda batch: ao.Hybrid(lambda v, ops: [v["a"]], "a"), "rate by name"),
        (lambda batch: ao.Batch(batch.table[::-1]), "numbers that increase"),
        (lambda batch: MODEL.predict({"a": 1, "b": 1}, TIMES, {"feed": 1}), "not been trained"),
        (lambda batch: replace(TRUE, bounds={"a": (0, 1)}).predict({"a": 2, "b": 1}, TIMES, {"feed": 1}), "start's a"),
        (lambda batch: ao.Network("a", hidden=(30, 30)), "limit is 500"),
        (lambda batch: ao.example_plant().updated(learned={"uptake_ax": Power("pH", (1, 1))}), "unknown process"),
        (lambda batch: ao.example_plant().updated(learned={"uptake_ac": {"kind": "netwrk"}}), "'network'"),
        (lambda batch: ao.example_plant().updated(learned={"uptake_ac": ao.Network("pH")}), "a trained term"),
    ],
)
def test_bad_input_is_named(batch, call, message):
    with pytest.raises(ao.InputError, match=message):
        call(batch)


def test_sparse_regression_finds_a_product_of_two_inputs():
    pytest.importorskip("sklearn")
    table = pd.DataFrame(np.random.default_rng(0).uniform(0.1, 5, (200, 3)), columns=["S", "I", "other"])
    law = ao.Formula(
        table.columns, [2, np.log(0.7), np.log(1.5)], products=[[("saturation", "S"), ("inhibition", "I")]]
    )
    assert str(find_formula(law, table, 0.01)) == str(law) == "2 · S/(0.7 + S) · 1.5/(1.5 + I)"


@given(st.integers(0, 1000))
def test_a_projection_holds_its_balances_and_moves_least(seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    A, y, other = (torch.tensor(rng.normal(size=shape)) for shape in ((7, 2, 4), (7, 4), (7, 4)))
    A = A * torch.tensor([[1e-6], [1e4]])
    layer = ao.Projection(lambda x: A, lambda x: x)
    b = (A @ other[..., None])[..., 0]
    moved = layer(y.requires_grad_(), b)
    assert torch.allclose((A @ moved[..., None])[..., 0], b, rtol=1e-9, atol=0)
    assert ((moved - y) * (moved - other)).sum(1).abs().max() < 1e-9
    assert torch.autograd.grad(moved.square().sum(), y)[0].abs().sum() > 0


def test_balances_that_contradict_each_other_are_refused():
    torch = pytest.importorskip("torch")
    assert ao.Projection([[1, 1], [2, 2]], [1, 2])(torch.zeros(1, 2)).tolist() == [pytest.approx([0.5, 0.5])]
    with pytest.raises(ao.InputError, match="contradict"):
        ao.Projection([[1, 1], [2, 2]], [1, 3])(torch.zeros(1, 2))


@pytest.mark.slow
def test_fed_batch():
    pytest.importorskip("sklearn")
    found = example("fed_batch")()
    assert found["rmse"] < 0.15 and found["min"] > -1e-6 and found["law"].products == ((("saturation", "S"),),)


@pytest.mark.slow
def test_four_tanks():
    found = example("four_tanks")()
    assert found["violation"] < 1e-6 and max(found["u0_rms"], found["u3_rms"]) < 0.05


@pytest.mark.slow
def test_spring():
    found = example("spring")()
    assert (
        found["pinn_rmse"] < 1e-3 < 0.1 < found["plain_rmse"]
        and found["shooting_at_noise"] < found["collocation_at_noise"] == 5
    )


@pytest.mark.slow
def test_heat_exchanger():
    pytest.importorskip("torch")
    found = example("heat_exchanger")()
    assert found["projected_violation"] < 1e-9 and found["projected_rmse"] < found["plain_rmse"]


@pytest.mark.slow
def test_digester():
    figures, hybrid, _ = example("digester")(seed=1, days=14)
    assert hybrid.statistics["misfit"] < 1.3 and figures["hybrid_rmse"] < 0.1
    assert np.ptp(hybrid.tables[0]["f_uptake_ac"]) > 0.02 and hybrid.plant.learned == hybrid.terms


@pytest.mark.slow
def test_a_factor_stays_near_one_on_a_log_of_the_plain_model():
    twin = ao.twin(ao.example_plant(), "stable_low", days=1.5, step="3h")
    hybrid = ao.learn(twin.plant, twin.log, {"uptake_ac": ao.Network(["pH"], hidden=(2,))})
    assert 0.5 < hybrid.statistics["misfit"] < 1.3 and hybrid.plant.learned == hybrid.terms
    assert hybrid.tables[0]["f_uptake_ac"].between(0.8, 1.25).all()


@pytest.mark.slow
def test_a_digesters_training_that_fails_starts_again_from_the_plain_estimate(monkeypatch):
    twin = ao.twin(ao.example_plant(), "stable_low", days=1.5, step="3h")
    starts = []

    def fail(trainer, problems, *_):
        starts.append(problems[0].problem.guess.points)
        raise ao.SolverError("diverged")

    monkeypatch.setattr("adm1opt.hybrid.training.TermTrainer.train", fail)
    with pytest.raises(ao.SolverError, match="diverged"):
        ao.learn(twin.plant, twin.log, {"uptake_ac": ao.Network(["pH"])})
    first, second = starts
    assert not np.allclose(first, second)
    plain = ao.Collocation().solve(build_problem(twin.plant, twin.log, build_model=build_plain_model))
    assert second == pytest.approx(plain.trajectory.points)


@pytest.mark.slow
def test_a_learned_factor_acts_in_the_filter_the_horizon_and_the_simulator():
    factor = ao.Formula(["acetate"], [0.9, 2.5], products=[[("inhibition", "acetate")]])
    twin = ao.twin(ao.example_plant().updated(learned={"uptake_ac": factor}), "stable_low", days=1.5, step="3h")
    fit = ao.MHE().estimate(twin.plant, twin.log)  # its arrival cost is the filter's
    assert fit["f_uptake_ac"].iloc[-1] == pytest.approx(factor(fit.values.iloc[-1]), rel=1e-3)
    plain = ao.simulate(ao.example_plant(), twin.log, twin.truth.iloc[0])
    assert ao.simulate(twin.plant, twin.log, twin.truth.iloc[0])["S_ac"].iloc[-1] > 1.05 * plain["S_ac"].iloc[-1]
