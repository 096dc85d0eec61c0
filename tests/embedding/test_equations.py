import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from pyomo.network import Arc

import adm1opt as ao
from adm1opt.nlp.program import Program


def solve(m):
    pyo.assert_optimal_termination(pyo.SolverFactory("adm1opt.ipopt").solve(m))
    return m


def simulate_four_days(now, **feed):
    table = pd.DataFrame(now.feed | feed, pd.date_range("2026-01-01", periods=49, freq="2h", name="time"))
    return ao.simulate(now.plant, now.plant.read_log(table, sensors=False), now.state).iloc[-1]


def test_a_block_follows_a_feed_that_changes_after_it_was_built(now):
    m = pyo.ConcreteModel()
    m.maize = pyo.Var([2, 4], initialize=14)
    m.tank = now.block(maize=m.maize, litter=[0, 0, 1.5], t=[0, 2, 4])
    m.maize[2].fix(25)
    m.maize[4].fix(0)
    expected = simulate_four_days(now, maize=np.repeat([25, 0], [24, 25]), litter=np.repeat([0, 1.5], [24, 25]))
    solve(m)
    found = [m.tank.output[name, 4]() for name in ("Q_ch4", *ao.STATES)]
    assert found == pytest.approx(expected[["Q_ch4", *ao.STATES]].tolist(), rel=3e-3, abs=1e-9)
    check = ao.resimulate(m.tank)
    assert check.gap["share"].abs().max() < 3e-3 and "Q_ch4_mean" in str(check)
    m.tank.input["maize", 4].value = 10
    assert ao.resimulate(m.tank).gap.loc["Q_ch4", "share"] < -0.05


@pytest.mark.parametrize("convention", ["conservative", "pyadm1ode"])
def test_a_steady_optimum_is_the_simulators(now, convention):
    now = ao.Snapshot.steady(now.plant.updated(digester={"convention": convention}), now.feed)
    m = pyo.ConcreteModel()
    m.maize = pyo.Var()
    m.tank = now.block(maize=m.maize)
    limit = 1.1 * m.tank.output["Q_ch4"]()
    m.gas = pyo.Constraint(expr=m.tank.output["Q_ch4"] <= limit)
    m.most = pyo.Objective(expr=m.maize, sense=pyo.maximize)
    steady = ao.steady_state(now.plant, now.feed | {"maize": solve(m).maize.value})
    assert 15 < m.maize.value < 20
    assert [m.tank.output[name]() for name in ao.STATES] == pytest.approx(steady.tolist(), rel=3e-3, abs=1e-7)
    assert ao.resimulate(m.tank).table["Q_ch4"].item() == pytest.approx(limit, rel=1e-3)


def test_washout_is_no_steady_solution(now):
    m = pyo.ConcreteModel()
    m.tank = now.block()
    m.tank.input["slurry"].fix(2000)
    assert not pyo.check_optimal_termination(ao.Ipopt({"max_iter": 150}).solve(m))


@pytest.mark.parametrize("t", [None, 5])
def test_a_block_starts_scaled_and_all_but_solved(now, t):
    m = pyo.ConcreteModel()
    m.tank = now.block(maize=18, t=t)
    program = Program(m, frozen=True)
    residuals, jacobian = program.functions["jac_g"]([v.value for v in program.variables], program.read_parameters())
    sizes = np.abs(jacobian.full()).max(axis=1)
    assert np.abs(residuals.full()).max() < 0.05 and sizes.min() > 1e-3 and sizes.max() < 1e3
    assert ao.Ipopt().solve(m).solver.iterations <= 6


@pytest.mark.slow
def test_a_snapshot_of_an_estimate_goes_on_as_its_forecast_does(short_fit):
    now = ao.Snapshot.of(short_fit)
    last = short_fit.parameter_paths.iloc[-1]
    assert now.time == short_fit.times[-1] and now.plant.value("k_m_ac") == last["k_m_ac"] * last["methanogen_activity"]
    m = pyo.ConcreteModel()
    m.tank = now.block(t=2)
    assert solve(m).tank.output["Q_ch4"]() == pytest.approx(short_fit.forecast(days=2)["Q_ch4"].iloc[-1], rel=0.03)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"maze": 3}, "did you mean 'maize'"),
        ({"maize": -1}, "maize = -1 is outside"),
        ({"maize": float("nan")}, "outside"),
        ({"maize": "3"}, "a number or a Pyomo"),
        ({"t": [3, 2]}, "increase"),
        ({"t": 1e4}, "from 0 to 366"),
        ({"maize": {1: 3}}, "a steady maize has one value"),
        ({"t": [1, 2], "maize": [3]}, "1 values, and t has 2"),
        ({"t": [1, 2], "maize": {1: 3}}, "no value for t = 2"),
        ({"t": 2, "maize": {1: 3, 2: 4}}, "day 1, which is not among t"),
    ],
)
def test_bad_input_is_named(now, given, message):
    with pytest.raises(ao.InputError, match=message):
        now.block(**given)


def make_flowsheet(now, joined=True, **settings):
    core = pytest.importorskip("idaes.core")
    m = pyo.ConcreteModel()
    fs = m.fs = core.FlowsheetBlock(**settings)
    fs.slurry = ao.SlurryProperties()
    fs.feed = ao.FeedUnit(property_package=fs.slurry, plant=now)
    fs.first = ao.DigesterUnit(property_package=fs.slurry, plant=now)
    if joined:
        fs.fed = Arc(source=fs.feed.outlet, destination=fs.first.inlet)
    return m


def initialise(m, *steps):
    from idaes.core.util.initialization import propagate_state

    pyo.TransformationFactory("network.expand_arcs").apply_to(m)
    for step in steps:
        if step.ctype is Arc:
            propagate_state(step)
        else:
            step.initialize()
    return m


def test_two_digesters_in_series_match_the_simulator_and_pass_idaes_diagnostics(now, capsys):
    m = make_flowsheet(now, dynamic=False)
    from idaes.core.util import DiagnosticsToolbox

    fs = m.fs
    cooler = now.plant.updated(digester={"liquid_volume_m3": 2500, "temperature_c": 35})
    fs.second = ao.DigesterUnit(property_package=fs.slurry, plant=cooler)
    fs.passed = Arc(source=fs.first.digestate, destination=fs.second.inlet)
    initialise(m, fs.feed, fs.fed, fs.first, fs.passed, fs.second).fs.feed.rate[0, "maize"].fix(17)
    DiagnosticsToolbox(solve(m)).assert_no_structural_warnings()

    first = ao.steady_state(now.plant, now.feed | {"maize": 17})
    digestate = {"substrate": {"adm1": first.iloc[:31].to_dict()}, "unit": "m3/d"}
    flow = fs.first.digestate.flow_vol[0].value
    second = ao.steady_state(cooler.updated(feeds={"digestate": digestate}), {"digestate": flow})
    for unit, state in ((fs.first, first), (fs.second, second)):
        assert [unit.output[name, 0]() for name in ao.STATES] == pytest.approx(state.tolist(), rel=3e-3, abs=1e-7)
    inert = [
        port.flow_vol[0].value * port.conc_mass_comp[0, "ash"].value for port in (fs.feed.outlet, fs.second.digestate)
    ]
    assert inert[0] == pytest.approx(inert[1]) and 0 < fs.second.gas.Q_ch4[0].value < fs.first.gas.Q_ch4[0].value
    fs.first.report()
    assert "FOS_TAC" in capsys.readouterr().out


def test_a_dynamic_flowsheet_matches_the_simulator(now):
    m = make_flowsheet(now, dynamic=True, time_set=[0, 12, 96], time_units=pyo.units.hour)
    pyo.TransformationFactory("dae.collocation").apply_to(m, nfe=4, ncp=3)
    initialise(m, m.fs.feed, m.fs.fed, m.fs.first).fs.feed.rate[:, "maize"].fix(20)
    expected = simulate_four_days(now, maize=20)[["Q_ch4", "FOS_TAC", "TS"]]
    solve(m)
    assert [m.fs.first.output[name, 96]() for name in expected.index] == pytest.approx(expected.tolist(), rel=3e-3)


def test_a_dynamic_flowsheet_in_the_wrong_order_is_refused(now):
    m = make_flowsheet(now, dynamic=True, time_set=[0, 1], time_units=pyo.units.day)

    def discretise(m):
        pyo.TransformationFactory("dae.finite_difference").apply_to(m, nfe=2)

    with pytest.raises(ao.InputError, match="discretise first, and then clone"):
        discretise(m.clone())
    discretise(initialise(m))
    with pytest.raises(ao.InputError, match="discretise first, and then expand"):
        m.fs.feed.initialize()


def test_idaes_own_separator_and_mixer_recycle_digestate(now):
    m = make_flowsheet(now, joined=False, dynamic=False)
    from idaes.core import MomentumBalanceType
    from idaes.core.util.initialization import propagate_state
    from idaes.models.unit_models import EnergySplittingType, Mixer, MixingType, MomentumMixingType, Separator

    fs = m.fs
    fs.feed.initialize()
    propagate_state(fs.first.inlet, fs.feed.outlet)
    fs.first.initialize()
    plain = fs.first.output["Q_ch4", 0]()
    given = {"property_package": fs.slurry}
    fs.mix = Mixer(energy_mixing_type=MixingType.none, momentum_mixing_type=MomentumMixingType.none, **given)
    fs.split = Separator(
        energy_split_basis=EnergySplittingType.none, momentum_balance_type=MomentumBalanceType.none, **given
    )
    fs.split.split_fraction[0, "outlet_1"].fix(0.3)
    ends = {fs.mix.inlet_1.name: fs.feed.outlet, fs.split.inlet.name: fs.first.digestate}
    ends |= {fs.mix.inlet_2.name: fs.split.outlet_1, fs.first.inlet.name: fs.mix.outlet}
    fs.arcs = Arc(list(ends), rule=lambda fs, name: {"source": ends[name], "destination": m.find_component(name)})
    solve(initialise(m))
    # A stirred tank that gets its own liquid back behaves as before.
    assert fs.first.output["Q_ch4", 0]() == pytest.approx(plain, rel=1e-3)
    assert fs.mix.outlet.flow_vol[0]() == pytest.approx(
        fs.feed.outlet.flow_vol[0]() + 0.3 * fs.split.inlet.flow_vol[0]()
    )


def test_a_feed_that_the_optimiser_turned_off_can_be_used_again(now):
    assert ao.Snapshot(now.plant, now.state, {"maize": -1e-8}).feed["maize"] == 0
    assert now.block(maize=-1e-8, t=1).input["maize"]() == 0


@pytest.mark.slow
def test_idaes_units_with_a_recycle_equal_the_composed_plant(site):
    core = pytest.importorskip("idaes.core")
    from idaes.core.util.initialization import propagate_state
    from idaes.models.unit_models import EnergySplittingType, Mixer, MixingType, MomentumMixingType, Separator

    now = ao.Snapshot.steady(site, {"maize": 11, "slurry": 20})
    m = pyo.ConcreteModel()
    fs = m.fs = core.FlowsheetBlock(dynamic=False)
    fs.slurry = ao.SlurryProperties()
    given = {"property_package": fs.slurry}
    fs.feed = ao.FeedUnit(plant=now, tank="main", **given)
    fs.main, fs.post = (ao.DigesterUnit(plant=now, tank=tank, **given) for tank in site.tanks)
    fs.mix = Mixer(energy_mixing_type=MixingType.none, momentum_mixing_type=MomentumMixingType.none, **given)
    fs.split = Separator(
        energy_split_basis=EnergySplittingType.none, momentum_balance_type=core.MomentumBalanceType.none, **given
    )
    fs.split.outlet_1.flow_vol[0].fix(12)
    ends = [
        *((fs.feed.outlet, fs.mix.inlet_1), (fs.mix.outlet, fs.main.inlet), (fs.main.digestate, fs.post.inlet)),
        *((fs.post.digestate, fs.split.inlet), (fs.split.outlet_1, fs.mix.inlet_2)),
    ]
    fs.arcs = Arc(range(len(ends)), rule=lambda _, i: dict(zip(("source", "destination"), ends[i], strict=True)))
    fs.feed.initialize()
    propagate_state(fs.main.inlet, fs.feed.outlet)
    initialise(m, fs.main, fs.arcs[2], fs.post, fs.arcs[3], fs.arcs[0])
    for port in (fs.split.outlet_1, fs.split.outlet_2, fs.mix.inlet_2):
        propagate_state(port, fs.post.digestate)
    propagate_state(fs.mix.outlet, fs.feed.outlet)
    solve(m)

    for tank in site.tanks:
        found = [fs.component(tank).output[name, 0]() for name in ao.STATES]
        assert found == pytest.approx([now.state[f"{tank}.{name}"] for name in ao.STATES], rel=3e-3, abs=1e-7)
    with pytest.raises(ao.InputError, match="tank is missing; with several tanks it must name one of main, post"):
        fs.which = ao.DigesterUnit(plant=site, **given)
