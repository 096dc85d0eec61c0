"""IDAES's ways of saying at which inlet a unit is to be initialised."""

import pyomo.environ as pyo
import pytest

import adm1opt as ao

idaes = pytest.importorskip("idaes.core")


@pytest.fixture
def fs():
    m = pyo.ConcreteModel()
    m.fs = idaes.FlowsheetBlock(dynamic=False)
    m.fs.slurry = ao.SlurryProperties()
    m.fs.feed = ao.FeedUnit(property_package=m.fs.slurry, plant=ao.example_plant())
    m.fs.tank = ao.DigesterUnit(property_package=m.fs.slurry, plant=ao.example_plant())
    m.fs.feed.initialize()
    yield m.fs


def read_state(state):
    values = {name: variable.extract_values() for name, variable in state.define_state_vars().items()}
    return values | {"flow_vol": state.flow_vol.value}


def test_state_args_give_the_inlet_and_fix_nothing(fs):
    asked = read_state(fs.feed.outlet_state[0])
    inlet = fs.tank.inlet_state[0]
    fs.tank.initialize(state_args=asked)
    assert read_state(inlet) == asked and not inlet.flow_vol.fixed
    methane = fs.tank.gas.Q_ch4[0].value
    fs.tank.inlet.fix()
    pyo.assert_optimal_termination(ao.Ipopt().solve(fs.tank))
    assert fs.tank.gas.Q_ch4[0].value == pytest.approx(methane, rel=1e-3) and methane > 1000


def test_a_fixed_variable_keeps_its_value(fs):
    fs.tank.inlet_state[0].flow_vol.fix(20)
    fs.tank.initialize(read_state(fs.feed.outlet_state[0]))
    assert fs.tank.digestate_state[0].flow_vol.value == pytest.approx(20, rel=0.1)
    assert fs.tank.inlet_state[0].flow_vol.fixed


def test_the_newer_interface_takes_its_guesses(fs):
    fs.tank.initialize(read_state(fs.feed.outlet_state[0]))
    fs.tank.default_initializer().initialize(fs.tank, initial_guesses={"inlet_state[0].flow_vol": 20})
    assert fs.tank.digestate_state[0].flow_vol.value == pytest.approx(20, rel=0.1)


@pytest.mark.parametrize(
    ("state_args", "message"),
    [
        ({"flow": 20}, "did you mean 'flow_vol'"),
        ({"conc_mass_comp": {"S_ac": 1}}, "conc_mass_comp in state_args lacks"),
    ],
)
def test_wrong_state_args_are_refused_and_change_nothing(fs, state_args, message):
    with pytest.raises(ao.InputError, match=message):
        fs.tank.initialize(state_args=state_args)
    assert not fs.tank.inlet_state[0].flow_vol.fixed
