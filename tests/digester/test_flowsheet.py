"""The equations of whole plants: conservation over drawn layouts, and what can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adm1opt as ao
from adm1opt.adm1da.acid_base import R
from adm1opt.adm1da.forms import FORMS, to_coordinates
from adm1opt.adm1da.gas_store import stored_gas
from adm1opt.adm1da.species import CARBON, NITROGEN, ORGANIC
from adm1opt.dae.equations import NUMPY
from adm1opt.digester.model import build_model

KMOL_PER_M3 = 1.01325 / (R * 273.15)
# What a unit of each liquid state holds, and a kmol of each gas.
ELEMENTS = {
    "COD": (dict.fromkeys(ORGANIC, 1.0), {"h2": 16, "ch4": 64}),
    "carbon": (CARBON | {"S_IC": 1.0}, {"ch4": 64 * 0.0156, "co2": 1}),
    "nitrogen": (NITROGEN | {"S_IN": 1.0}, {}),
}


def draw_plant(rng):
    """Draw up to eight tanks, with any overflows, levels and streams, and perhaps a gas store."""
    names = [f"t{i}" for i in range(rng.integers(1, 9))]
    tanks = {
        name: {"liquid_volume_m3": rng.uniform(500, 3000), "gas_volume_m3": rng.uniform(50, 500)}
        | {"temperature_c": rng.uniform(20, 55), "to": rng.choice([None, *names[i + 1 :]])}
        | ({"initial_fill": 0.8} if rng.random() < 0.3 else {})
        for i, name in enumerate(names)
    }
    fed = [name for name in names if rng.random() < 0.3 or all(tank["to"] != name for tank in tanks.values())]
    substrates = ["cattle_manure", "grass_silage", "food_waste"]
    feeds = {f"feed_{name}": {"substrate": str(rng.choice(substrates)), "unit": "t/d", "into": name} for name in fed}
    streams = {}
    for i in range(rng.integers(5)):
        source, target = map(str, rng.choice(names, 2))
        keys = {"from": source, "to": "outside" if target == source else target, "unit": "m3/d"}
        streams[f"pump{i}"] = keys | {"solids_removed": rng.choice([0, rng.uniform()])}
    store = {"gas_store": {"capacity_m3": 2000, "temperature_c": 25}, "flares": {"flare": {"unit": "m3/d"}}}
    store |= {"engines": {"chp": {"efficiency": 0.4}}}
    return ao.Plant.from_dict(
        {"tanks": tanks, "feeds": feeds, "streams": streams} | (store if rng.random() < 0.7 else {})
    )


def draw_variables(plant, living, rng):
    """Draw the variables of both forms. Pumps do not stop at these levels, but a store may be full or empty."""
    variables = {"store_content": rng.uniform(-8, 102), "store_CH4": rng.uniform(45, 65), "store_H2": 0.01}
    for tank in plant.tanks:
        own = {name: value * rng.lognormal(0, 0.5) for name, value in to_coordinates(living.to_dict(), 0.0).items()}
        pressures = dict(zip(("p_h2", "p_ch4", "p_co2"), 0.95 * rng.dirichlet([1, 50, 40]), strict=True))
        own |= pressures | {"p_total": 0.95, "pH": rng.uniform(6, 8), "fill": rng.uniform(0.98, 1.02)}
        variables |= {f"{tank}.{name}": value for name, value in own.items()}
    return variables


def count_held(plant, dae, v, liquid, gas):
    """Return how much of an element each tank and the store hold."""
    out = dae.equations(v, NUMPY).outputs
    held = []
    for name, tank in plant.tanks.items():
        volume = out.get(f"{name}.V_liquid", tank.liquid_volume_m3)
        held.append(volume * sum(content * out[f"{name}.{state}"] for state, content in liquid.items()))
        kmol_per_bar = tank.gas_volume_m3 / (R * v[f"{name}.T"])
        held.append(kmol_per_bar * sum(content * out[f"{name}.p_{kind}"] for kind, content in gas.items()))
    return np.array([*held, stored_gas(v, NUMPY) * count_in_stored_gas(out, gas) if plant.gas_store else 0])


def count_in_stored_gas(out, gas):
    return KMOL_PER_M3 * sum(content * out[f"store_{kind.upper()}"] / 100 for kind, content in gas.items())


def count_leaving(plant, controls, out, liquid, gas):
    """Yield how much of an element leaves a plant in a day, by each way out."""

    def carried(tank, share_of_solids=1.0, share_of_rest=1.0):
        shares = {state: share_of_solids if state.startswith("X_") else share_of_rest for state in liquid}
        return sum(shares[state] * content * out[f"{tank}.{state}"] for state, content in liquid.items())

    yield from (out[f"{name}.overflow"] * carried(name) for name, tank in plant.tanks.items() if tank.to is None)
    for name, stream in plant.streams.items():
        shares = (1.0, 1.0) if stream.to == "outside" else (stream.solids_removed, 0.0)
        yield controls[name] * carried(stream.origin, *shares)
    if plant.gas_store:
        yield (out["Q_engines"] + out["Q_flared"] + out["Q_vented"]) * count_in_stored_gas(out, gas)
    for name in () if plant.gas_store else plant.tanks:
        kmol_per_bar = KMOL_PER_M3 * out[f"{name}.Q_gas"] / out[f"{name}.p_total"]
        yield kmol_per_bar * sum(content * out[f"{name}.p_{kind}"] for kind, content in gas.items())


@settings(max_examples=30)
@given(seed=st.integers(0, 10**6), form=st.sampled_from(["kinetic", "equilibrium"]))
def test_cod_carbon_and_nitrogen_close_over_any_layout(living, seed, form):
    rng = np.random.default_rng(seed)
    plant = draw_plant(rng)
    model = build_model(plant, FORMS[form])
    controls = {name: rng.uniform(5, 60) for name in plant.rates}
    drawn = draw_variables(plant, living, rng)
    v = {name: drawn[name] for name in model.dae.variables} | dict(model.bind(controls, {}))
    rates, _, out = model.dae.equations(v, NUMPY)
    # What is held is quadratic in the states, so a central difference is exact.
    days = 1e-4
    later, earlier = (v | {name: v[name] + sign * days * rate for name, rate in rates.items()} for sign in (1, -1))
    for element, contents in ELEMENTS.items():
        gained = (count_held(plant, model.dae, later, *contents) - count_held(plant, model.dae, earlier, *contents)) / (
            2 * days
        )
        fed = sum(
            controls[name] * feed.inlet[s] * c for name, feed in plant.feeds.items() for s, c in contents[0].items()
        )
        terms = np.array([*gained, -fed, *count_leaving(plant, controls, out, *contents)])
        assert abs(terms.sum()) < 1e-8 * np.abs(terms).sum(), element


def hold(plant, days, **columns):
    """Return a log of some rates, every three hours."""
    times = pd.date_range("2026-01-01", periods=8 * days + 1, freq="3h", name="time")
    return plant.read_log(pd.DataFrame(columns, times), sensors=False)


@pytest.fixture(scope="module")
def stored():
    """One digester that fills a store, whose temperature is logged."""
    store = {"capacity_m3": 3000, "temperature_c": 20, "logged_temperature": "dome"}
    tables = {"gas_store": store, "engines": {"chp": {"efficiency": 0.4}}, "flares": {"flare": {"unit": "m3/h"}}}
    return ao.example_plant().updated(feeds={"manure": None, "litter": None}, **tables)


def run_store(plant, days, **columns):
    return ao.simulate(plant, hold(plant, days, **{"maize": 12, "slurry": 30, "flare": 0, "dome": 20} | columns))


def test_an_engine_that_burns_what_is_made_keeps_the_store_level(stored):
    methane = run_store(stored, 1, chp=0)["Q_ch4"].iloc[0]
    table = run_store(stored, 5, chp=methane * 9.97 * 0.4 / 24)
    assert table["store_level"].iloc[8:].to_numpy() == pytest.approx(table["store_level"].iloc[-1], abs=1)
    assert table["store_CH4"].iloc[-1] == pytest.approx(table["CH4"].iloc[-1], abs=0.05)
    assert table["Q_engines"].iloc[-1] == pytest.approx(table["Q_gas"].iloc[-1], rel=2e-3)


def test_the_same_gas_takes_23_percent_more_room_at_50_degrees(stored):
    cold, warm = (run_store(stored, 1, chp=200, dome=celsius)["store_level"].iloc[1] for celsius in (20, 50))
    assert warm / cold == pytest.approx(1.23, abs=0.005)


def test_a_full_store_lets_off_what_is_not_flared_and_an_empty_one_starves_its_engine(stored):
    full = run_store(stored, 3, chp=0, flare=10).iloc[-1]
    assert full["store_level"] == pytest.approx(100, abs=1.5)
    assert (full["Q_flared"], full["Q_vented"]) == pytest.approx((240, full["Q_gas"] - 240), rel=1e-3)
    empty = run_store(stored, 3, chp=1000).iloc[-1]
    assert empty["store_level"] < 0 and empty["Q_engines"] == pytest.approx(empty["Q_gas"], rel=1e-3)


def test_a_tank_follows_its_logged_level():
    plant = ao.example_plant().updated(feeds={"manure": None, "litter": None}, digester={"logged_level": "level"})
    volume = plant.liquid_volume_m3
    table = ao.simulate(plant, hold(plant, 5, maize=12, slurry=30, level=[100] * 8 + [70] * 16 + [100] * 17))
    assert table["V_liquid"].iloc[[8, 24]].tolist() == pytest.approx([volume, 0.7 * volume], rel=0.01)
    # It can rise no faster than it is fed, and some of the feed leaves as gas.
    assert 0.85 * 2 * 42 < table["V_liquid"].iloc[-1] - table["V_liquid"].iloc[24] < 2 * 42


@pytest.mark.slow
def test_tanks_in_series_equal_one_tank_that_is_fed_the_digestate_of_another(site):
    feed = {"maize": 11, "slurry": 20}
    last = ao.simulate(site, hold(site, 1, recirculation=0, chp=200, **feed)).iloc[-1]
    first = ao.steady_state(site.isolate_tank("main"), feed)
    digestate = {"substrate": {"adm1": first.iloc[:31].to_dict()}, "unit": "m3/d"}
    second = ao.steady_state(
        site.isolate_tank("post").updated(feeds={"digestate": digestate}), {"digestate": last["main.overflow"]}
    )
    for tank, state in (("main", first), ("post", second)):
        assert last[f"{tank}." + state.index].tolist() == pytest.approx(state.tolist(), rel=1e-3, abs=1e-8)
    assert last["Q_ch4"] == pytest.approx(last["main.Q_ch4"] + last["post.Q_ch4"])


@pytest.mark.slow
def test_a_pump_moves_liquid_between_tanks_that_are_not_full(site):
    log = hold(site, 2, maize=0, slurry=0, recirculation=100, chp=0)
    table = ao.simulate(site, log, ao.steady_state(site, {"maize": 11, "slurry": 20}), fill=0.5)
    moved = table[["main.V_liquid", "post.V_liquid"]].iloc[-1] - [750, 900]
    assert moved.tolist() == pytest.approx([200, -200], abs=6)
