"""The tables of a whole plant: what they mean, and how a wrong one is refused."""

import pytest

import adm1opt as ao

TANK = {"liquid_volume_m3": 1000, "gas_volume_m3": 100, "temperature_c": 38}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"streams": {"recirculation": {"to": "mian"}}}, r"streams.recirculation.to: .*'mian'.*main"),
        ({"streams": {"recirculation": {"to": None}}}, r"streams.recirculation.to is missing"),
        ({"streams": {"recirculation": {"from": "outside"}}}, r"streams.recirculation.from: .*'outside'"),
        ({"streams": {"recirculation": {"to": "post"}}}, r"streams.recirculation: .*from post to itself"),
        ({"streams": {"recirculation": {"solids_removed": 60}}}, r"streams.recirculation.solids_removed"),
        ({"tanks": {"main": {"to": "storage"}}}, r"tanks.main.to: .*'storage'"),
        ({"tanks": {"post": {"to": "main"}}}, r"overflows form a ring, (main -> post -> main|post -> main -> post)"),
        ({"tanks": {"post": {"to": "post"}}}, r"tanks.post.to: the overflows form a ring"),
        ({"tanks": {"spare": TANK}}, r"tanks.spare: no feed reaches it"),
        ({"tanks": {"a.b": TANK}}, r"'a.b' cannot name a tank"),
        ({"tanks": {"maize": TANK}}, r"feeds.maize: that is also the name of one of the tanks"),
        ({"tanks": {f"t{i}": TANK for i in range(7)}}, r"tanks: has 9, and the limit is 8"),
        ({"tanks": {"main": {"gas_reference_c": 15}, "post": {"gas_reference_c": 0}}}, r"differ in gas_reference_c"),
        ({"digester": TANK}, r"has both \[digester\] and \[tanks\]"),
        ({"feeds": {"maize": {"into": None}}}, r"feeds.maize.into is missing; .* one of main, post"),
        ({"sensors": {"pH": {"at": None}}}, r"sensors.pH.at is missing; .* one of main, post"),
        ({"sensors": {"pH": {"at": "storage"}}}, r"sensors.pH.at: .*'storage'"),
        ({"sensors": {"level": {"at": "post"}}}, r"sensors.level: .*the gas store is in no tank"),
        ({"gas_store": None, "sensors": {"level": None}}, r"gas_store is missing"),
        ({"engines": None}, r"gas_store: nothing draws from it"),
        ({"gas_store": None, "engines": None}, r"sensors.level: .*the plant has no \[gas_store\]"),
        ({"engines": {"chp": {"efficiency": 38}}}, r"engines.chp.efficiency"),
        ({"engines": {"chp": {"unit": "m3/h"}}}, r"engines.chp.*a power \(kW\)"),
        ({"prior": {"state": {"S_IN": {"value": 0.2, "std": 0.01}}}}, r"S_IN should be written as main.S_IN"),
    ],
)
def test_a_wrong_layout_is_refused_with_its_place_and_cause(site, changes, message):
    with pytest.raises(ao.InputError, match=rf"plant\.toml.*{message}"):
        site.updated(**changes)


def test_a_whole_plant_is_saved_as_it_was_read(site, tmp_path):
    changed = site.with_values({"chp.efficiency": 0.4, "post.k_m_ac": 6.0, "recirculation.solids_removed": 0.3})
    changed.save(tmp_path / "plant.toml")
    again = ao.Plant.load(tmp_path / "plant.toml")
    assert again == changed != site
    assert again.value("post.k_m_ac") == 6.0 != again.value("main.k_m_ac")


def test_tanks_may_be_named_in_any_order_and_letter_case(site):
    tables = site.updated(tanks={"main": {"to": "Post"}}, feeds={"maize": {"into": "MAIN"}}).to_dict()
    other = ao.Plant.from_dict(tables | {"tanks": dict(reversed(tables["tanks"].items()))})
    assert list(other.all_tanks) == ["main", "post"] and other.feed_tanks == site.feed_tanks


def test_a_gas_sensor_without_a_tank_is_the_plants(site):
    meters = {"all": {"measures": "Q_gas"}, "own": {"measures": "Q_gas", "at": "post"}}
    outputs = site.updated(sensors=meters).sensor_outputs
    assert [outputs[name] for name in ("all", "own", "CH4")] == ["Q_gas", "post.Q_gas", "store_CH4"]
    assert site.updated(gas_store=None, engines=None, sensors={"level": None}).sensor_outputs["CH4"] == "CH4"


def test_a_level_changes_only_where_a_pump_does_not_come_back(site):
    assert site.varying_tanks == set()
    assert site.updated(streams={"recirculation": {"to": "outside"}}).varying_tanks == {"post"}
    assert site.updated(tanks={"main": {"initial_fill": 0.5}}).varying_tanks == {"main", "post"}


@pytest.mark.slow
def test_what_needs_one_tank_says_so(site, data):
    pytest.importorskip("torch")
    twin = ao.twin(site, "usual", days=1)
    for call in (
        lambda: ao.Observer().train(site, steps=1),
        lambda: ao.Observer.load(data / "observer-1.npz").estimate(twin.plant, twin.log),
        lambda: ao.Surrogate.train(ao.Snapshot.steady(site, {"maize": 11, "slurry": 20})),
        lambda: ao.learn(twin.plant, twin.log, {"uptake_ac": ao.Network(["pH"])}),
    ):
        with pytest.raises(ao.InputError, match=r"is only for one \[digester\]"):
            call()
