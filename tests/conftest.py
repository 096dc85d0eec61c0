import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import adm1opt as ao

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One for the whole run, which its workers share."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ADM1OPT_CACHE", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"))
        yield


@pytest.fixture(scope="session")
def data():
    return Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def reference_plant():
    """The plant of the reference trajectories, by convention."""
    substrates = {
        "maize": "maize_silage_milk_ripeness",
        "solid_manure": "cattle_manure_solid",
        "chicken_litter": "chicken_manure_dry",
        "slurry": "cattle_manure",
        "cereal": "cereal_gps_silage",
    }

    def make(convention="conservative"):
        tank = {"liquid_volume_m3": 1200, "gas_volume_m3": 216, "temperature_c": 42, "convention": convention}
        stated = {"gas_reference_c": 20} if convention == "pyadm1ode" else {"pressure_bar": 0.931713481688}
        return ao.Plant.from_dict(
            {
                "digester": tank | stated,
                "parameters": {"k_dec_ac": 0.013609012724},
                "feeds": {name: {"substrate": substrate, "unit": "t/d"} for name, substrate in substrates.items()},
            }
        )

    return make


@pytest.fixture(scope="session")
def living(data):
    return pd.read_csv(data / "initial_conservative.csv").iloc[0]


@pytest.fixture(scope="session")
def short_twin():
    return ao.twin(ao.example_plant(), "low_high", seed=3, days=6)


@pytest.fixture(scope="session")
def short_fit(short_twin):
    return ao.Collocation().estimate(short_twin.plant, short_twin.log)


@pytest.fixture(scope="session")
def short_filtered(short_twin):
    return ao.UKF().estimate(short_twin.plant, short_twin.log)


@pytest.fixture(scope="session")
def site():
    """A digester and a post-digester with a recirculation, a gas store and an engine, but no gas meter."""
    return ao.Plant.load(Path(__file__).parent.parent / "examples/two_stages/plant.toml")


@pytest.fixture(scope="module")
def quick_start():
    """A start with a fraction of its members, for modules that test other things.

    They must not use the session's fits, which other modules expect from the whole ensemble.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("adm1opt.digester.setup.PLANT_INITIALISER", ao.EnsembleStart(members=150, rounds=6))
        yield


def _two_tanks(v, ops):
    rates = {"a": v["u"] + v["leak"] - 0.8 * v["a"], "b": v["flow"] - 0.3 * v["b"]}
    return ao.Equations(rates, {"flow": v["flow"] - 0.8 * v["a"]}, {"a": v["a"], "b": v["b"], "sum": v["a"] + v["b"]})


TWO_TANKS = ao.Dae(("a", "b"), ("u", "leak"), _two_tanks, algebraics={"flow": 0.0})


@pytest.fixture(scope="session")
def linear_problem():
    """Two tanks in series with an unknown leak, spot readings of both and daily means of one."""

    def make(noise=0.0, drift=0.0, rel_std=0.0):
        instruments = (
            ao.Instrument("spot", "sum", 0.1),
            ao.Instrument("mean", "b", 0.05),
            ao.Instrument("again", "sum", 0.2),
        )
        leak = ao.Parameter("leak", 0.0, 0.5, drift, positive=False)
        model = ao.Model(TWO_TANKS, ("u",), (leak,), instruments, noise={"a": noise, "b": noise})
        feed = np.array([[1.0], [2.0], [0.5], [1.5]])
        schedule = ao.Schedule(("u",), np.arange(5.0), feed, np.full((4, 1), rel_std), np.arange(4)[:, None])
        times, days = np.arange(1, 33) / 8, np.arange(4.0)
        rng = np.random.default_rng(0)
        readings = ao.Readings.merge(
            ao.Readings.of(0, times[1::2], times[1::2], 3 + 0.6 * times[1::2] + rng.normal(0, 0.1, 16)),
            ao.Readings.of(1, days, days + 1, 2.2 + 0.45 * days),
            ao.Readings.of(2, times[7::8], times[7::8], 3 + 0.6 * times[7::8]),
        )
        prior = ao.Gaussian.of([1.0, 2.0, 0.0], np.array([[0.25, 0.1, 0], [0.1, 0.25, 0], [0, 0, 0.25]]))
        return ao.Problem(model, prior, schedule, readings, 0.0, times)

    return make


@pytest.fixture(scope="session")
def plant():
    """One feed whose t/d are m³/d, and two sensors."""
    return ao.Plant.from_dict(
        {
            "digester": {"liquid_volume_m3": 1000, "gas_volume_m3": 200, "temperature_c": 38},
            "feeds": {"slurry": {"substrate": "cattle_manure", "unit": "t/d"}},
            "sensors": {"Q_gas": {"rel_std": 0.03}, "pH": {}},
        }
    )


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="session")
def now():
    return ao.Snapshot.steady(ao.example_plant(), {"maize": 14, "manure": 2, "slurry": 40})
