import json
import warnings

import numpy as np
import pyomo.environ as pyo
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adm1opt as ao

torch, onnx, onnxruntime = (pytest.importorskip(name) for name in ("torch", "onnx", "onnxruntime"))
pytest.importorskip("omlt")
nn = torch.nn
RANGES = {"a": (-1, 2), "b": (0, 3)}


@pytest.fixture(scope="module")
def net(now, tmp_path_factory):
    path = tmp_path_factory.mktemp("net") / "digester.onnx"
    ao.Surrogate.train(now, days=5, ranges={"litter": (0, 1)}, outputs=["X_ac"], hidden=(16, 12)).save(path)
    return ao.Surrogate.load(path)


def solve(m):
    pyo.assert_optimal_termination(ao.Ipopt().solve(m))
    return m


def test_a_surrogate_follows_the_simulator_on_other_plans(now, net):
    rng = np.random.default_rng(5)
    rates, days = (
        rng.uniform(*np.array([limit[:2] for limit in net.ranges.values()])[1:].T, (30, 4)),
        np.linspace(0, 5, 41),
    )
    true = now.simulate(rates[:, None], days)
    predicted = net(dict(zip(now.feed, np.repeat(rates, 41, axis=0).T, strict=True)), t=np.tile(days, 30))
    for name in ("Q_ch4", "Q_ch4_mean", "X_ac"):
        assert np.quantile(np.abs(predicted[name] / true[name].ravel() - 1), 0.95) < 0.01
    assert np.abs(predicted["FOS_TAC_max"] - true["FOS_TAC_max"].ravel()).max() < 0.02 < np.ptp(true["FOS_TAC_max"])
    assert 0 < net.errors.max() < 0.01


def test_the_file_runs_in_onnxruntime_by_name_and_in_physical_units(now, net):
    session = onnxruntime.InferenceSession(net.source)
    (methane,) = session.run(["Q_ch4"], {name: np.array([rate]) for name, rate in (now.feed | {"t": 2.0}).items()})
    assert methane == pytest.approx(net(t=2)["Q_ch4"].to_numpy(), rel=1e-10)
    label = json.loads(session.get_modelmeta().custom_metadata_map["adm1opt"])
    assert label["format"] == 2 and label["inputs"]["maize"] == {"unit": "t/d", "low": 7, "high": 28, "usual": 14}
    assert label["outputs"]["Q_ch4"] == "m³/d" and label["scaling"]["Q_ch4"]["log"] and label["provenance"]["versions"]


@pytest.mark.parametrize("formulation", ["reduced", "full"])
def test_an_optimum_stays_in_range_and_is_resimulated(net, formulation):
    m = pyo.ConcreteModel()
    m.maize = pyo.Var()
    m.tank = net.block(maize=m.maize, slurry=30, t=[1, 5], formulation=formulation)
    m.gas = pyo.Objective(expr=m.tank.output["Q_ch4", 5], sense=pyo.maximize)
    assert solve(m).maize.value == pytest.approx(28)
    assert m.gas() == pytest.approx(net(maize=28, slurry=30, t=5)["Q_ch4"].item(), rel=1e-7)
    assert 0 < ao.resimulate(m.tank).gap["share"].abs().max() < 0.02


def test_inputs_are_held_to_the_training_range(net):
    for call in (net, net.block):
        with pytest.raises(ao.InputError, match="maize = 40 is outside its range, 7 to 28"):
            call(maize=40, t=1)
        with pytest.raises(ao.InputError, match="did you mean 'slurry'"):
            call(slury=30, t=1)
    m = pyo.ConcreteModel()
    m.tank = net.block(t=1)
    m.tank.input["t"].fix(6, skip_validation=True)
    assert not pyo.check_optimal_termination(ao.Ipopt().solve(m))


def test_a_surrogate_that_misses_is_refused(now):
    with pytest.raises(ao.SolverError, match="on unseen plans the surrogate misses"):
        ao.Surrogate.train(now, hidden=(1,))


def test_a_network_that_back_ends_disagree_on_is_not_written(net, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "tanh", torch.sin)
    with pytest.raises(ao.SolverError, match="in torch"):
        net.save(tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir())


def test_a_stored_network_still_opens(data):
    net = ao.Surrogate.load(data / "surrogate-1.onnx")
    m = pyo.ConcreteModel()
    m.tank = net.block(maize=16, t=1)
    assert abs(ao.resimulate(m.tank).gap.loc["Q_ch4", "share"]) < 0.02


@pytest.mark.slow
def test_a_pinn_of_two_windows_exports_embeds_and_starts_collocation(short_twin, short_fit, tmp_path):
    fit = ao.PINN(window="4d").estimate(short_twin.plant, short_twin.log)
    ao.Surrogate.of(fit).save(tmp_path / "pinn.onnx")
    net, names = ao.Surrogate.load(tmp_path / "pinn.onnx"), [*ao.STATES, "Q_ch4", "pH", "FOS_TAC"]
    assert len(fit.windows) > 1 and net.at(fit.times)[names].to_numpy() == pytest.approx(fit.values[names], rel=1e-8)

    m = pyo.ConcreteModel()
    m.tank = net.block()
    m.when = pyo.Constraint(expr=m.tank.output["X_PF_ch"] == fit["X_PF_ch"].iloc[60])
    m.tank.input["t"].value = 2.3
    assert solve(m).tank.input["t"].value == pytest.approx(2.5, abs=1e-4)
    with pytest.raises(ao.InputError, match="has feeds to simulate"):
        ao.resimulate(m.tank)

    again = ao.Collocation().estimate(short_twin.plant, short_twin.log, guess=net)
    assert again["FOS_TAC"].to_numpy() == pytest.approx(short_fit["FOS_TAC"].to_numpy(), rel=0.05)
    with pytest.raises(ao.InputError, match="every state at each"):
        ao.Collocation().build(short_twin.plant, short_twin.log.between(end="2026-01-06"), guess=fit.forecast(days=1))


def export(module, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (torch.zeros(1, 2, dtype=next(module.parameters()).dtype),), path, dynamo=False)
    return path


class Scaled(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return torch.exp(self.inner((x - 1) / 2)) * 3


@settings(max_examples=12)
@given(
    st.sampled_from([nn.Tanh, nn.Sigmoid, nn.Softplus, nn.SiLU]),
    st.sampled_from(["drawn", "zero", None]),
    st.booleans(),
)
def test_a_users_own_perceptron_embeds(tmp_path_factory, activation, bias, scaled):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(2, 4, bias), activation(), nn.Linear(4, 4, bias), nn.Tanh(), nn.Linear(4, 2))
    for layer in (module[0], module[2]) if bias == "zero" else ():
        nn.init.zeros_(layer.bias)
    module = (Scaled(module) if scaled else module).double()
    net = ao.Surrogate.load(export(module, tmp_path_factory.mktemp("own") / "own.onnx"), RANGES, ["p", "q"])
    expected = module(torch.tensor([[1.5, 0.3]], dtype=torch.float64))[0].tolist()
    assert net(a=1.5, b=0.3).iloc[0].tolist() == pytest.approx(expected, rel=1e-12)
    for formulation in ("reduced", "full"):
        m = pyo.ConcreteModel()
        m.net = net.block(a=0, b=0.3, formulation=formulation)
        m.net.input["a"].fix(1.5)
        assert [output() for output in solve(m).net.output.values()] == pytest.approx(expected, rel=1e-7)


def test_relu_units_in_float32(tmp_path):
    module = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 1))
    for weights, value in zip(module.parameters(), ([[1, 0], [-1, 1]], [0, 0.5], [[1, 2]], [0.25]), strict=True):
        weights.data = torch.tensor(value, dtype=torch.float32)
    ao.Surrogate.load(export(module, tmp_path / "own.onnx"), RANGES).save(tmp_path / "named.onnx")
    net, m = ao.Surrogate.load(tmp_path / "named.onnx"), pyo.ConcreteModel()
    m.net = net.block(b=1)
    m.least = pyo.Objective(expr=m.net.output["y0"])
    assert solve(m).least() == pytest.approx(1.75, abs=1e-5)
    assert sum(x.is_binary() for x in net.block(formulation="integer").component_data_objects(pyo.Var)) == 2
    with pytest.raises(ao.InputError, match="Relu"):
        net.block(formulation="reduced")


def test_softplus_units_do_not_overflow(tmp_path):
    module = nn.Sequential(nn.Linear(2, 1, bias=False), nn.Softplus()).double()
    nn.init.constant_(module[0].weight, 1000)
    net = ao.Surrogate.load(export(module, tmp_path / "own.onnx"), RANGES)
    assert net(a=[-1, 0, 2], b=0)["y0"].tolist() == pytest.approx([0, np.log(2), 2000])


def test_what_cannot_be_loaded_is_named(net, tmp_path):
    plain = export(nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)), tmp_path / "own.onnx")
    odd = export(nn.Sequential(nn.Linear(2, 3), nn.ELU(), nn.Linear(3, 1)), tmp_path / "odd.onnx")
    (tmp_path / "cut.onnx").write_bytes(plain.read_bytes()[:90])
    (tmp_path / "empty.onnx").touch()
    later = onnx.load(net.source)
    onnx.helper.set_model_props(later, {"adm1opt": '{"format": 3}'})
    onnx.save(later, tmp_path / "later.onnx")
    for arguments, message in [
        ((odd, RANGES), "odd.onnx: has the operator Elu"),
        ((plain,), "Name its 2 inputs"),
        ((plain, {"a": (0, 1)}), "has 2 inputs and 1 outputs, but 1 and 1"),
        ((plain, RANGES | {"b": (3, 0)}), "inputs.b: the range 3 to 0 is empty"),
        ((tmp_path / "cut.onnx",), "cut.onnx: is not an ONNX file"),
        ((tmp_path / "empty.onnx",), "empty.onnx: is not an ONNX file"),
        ((tmp_path / "none.onnx",), "none.onnx: cannot be read"),
        ((tmp_path / "later.onnx",), "upgrade adm1opt"),
    ]:
        with pytest.raises(ao.InputError, match=message):
            ao.Surrogate.load(*arguments)
