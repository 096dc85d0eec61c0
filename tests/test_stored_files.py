"""What the release, commit 44bae60, stored must open whole in every later version.

The files and all expected figures come from that commit: see `data/README.md`. Never make them anew with later code.
"""

import json
import shutil
import tomllib

import numpy as np
import onnx
import pandas as pd
import pyomo.environ as pyo
import pytest

import adm1opt as ao
from adm1opt.digester.system import get_plant

# The release's headspace pressure at the example plant's 40 °C, in the conservative convention.
RELEASE_PRESSURE = {"pressure_bar": 1.013 - 0.0084147 * np.exp(0.054 * 40)}
METHODS = ["ukf", "mhe", "observer"]
# These columns of a study's tables depend on the machine or on the code's version.
UNREPEATABLE = ["seconds", "world", "commit", "dirty", "source"]


@pytest.fixture
def folder(data, tmp_path):
    return shutil.copytree(data / "format-1", tmp_path / "run")


@pytest.fixture
def plant(folder):
    return ao.Plant.load(folder / "plant.toml")


@pytest.fixture
def check(folder):
    """Compare a result row with a named row of `expected.csv`."""

    def compare(name, row, rel=1e-4):
        expected = read_expected(folder, name)
        assert row[expected.index].to_dict() == pytest.approx(expected.to_dict(), rel=rel)

    return compare


def assert_same_values(found, expected, rel):
    """Compare every expected entry, floats to within `rel`. Later versions may add entries."""
    for name, value in expected.items():
        close = pytest.approx(value, rel=rel, abs=1e-12, nan_ok=True) if isinstance(value, float) else value
        assert found[name] == close, name


def assert_same_row(row, path, rel=1e-6):
    """Compare a result row with the last row of a stored table."""
    expected = read_last_row(path)
    assert row.name == pd.Timestamp(expected.name)
    assert_same_values(row, expected, rel)


def assert_agrees(row, expected):
    """Compare a row that today's estimator has worked out with the release's. They may differ within their bands."""
    row, expected = (pd.to_numeric(values, errors="coerce") for values in (row, expected))
    names = [name for name in expected.index if f"{name}_std" in row.index]
    std = np.hypot(row[[f"{name}_std" for name in names]], [expected.get(f"{name}_std", 0) for name in names])
    away = (row[names] - expected[names]).abs() - 2 * std.to_numpy() - 1e-4 * expected[names].abs()
    assert names and away.index[away > 1e-12].tolist() == []


def read_last_row(path):
    return pd.read_csv(path, index_col="time").iloc[-1]


def read_expected(folder, name):
    return pd.read_csv(folder / "expected.csv", index_col="name").loc[name]


def flatten(item, place=()):
    """Return every value of nested tables and lists, by the keys that lead to it."""
    if not isinstance(item, dict | list):
        return {place: item}
    entries = item.items() if isinstance(item, dict) else enumerate(item)
    return {path: value for key, entry in entries for path, value in flatten(entry, (*place, key)).items()}


def read_values(path):
    """Return every value that a stored file holds. The arrays of an archive are given as their bytes."""
    if path.suffix == ".toml":
        return flatten(tomllib.loads(path.read_text(encoding="utf-8")))
    if path.suffix == ".json":
        return flatten(json.loads(path.read_bytes()))
    if path.suffix == ".onnx":
        model = onnx.load(path)
        label = {entry.key: json.loads(entry.value) for entry in model.metadata_props}["adm1opt"]
        return flatten(label | {"graph": model.graph.SerializeToString()})
    with np.load(path) as archive:
        [index] = [name for name in archive if not name.isdigit()]
        values = flatten(json.loads(archive[index].tobytes()))
        return {place: archive[value].tobytes() if place[-1] == "array" else value for place, value in values.items()}


def assert_nothing_dropped(stored, saved_again, converted=frozenset()):
    """Check that a file that was saved again holds all that it held, but for the entries that are `converted`.

    It may hold more, under a later format number.
    """
    old = {place: value for place, value in read_values(stored).items() if not converted & set(place)}
    new = read_values(saved_again)
    del old["format",]
    assert [place for place in old if place not in new] == []
    np.testing.assert_equal({place: new[place] for place in old}, old)  # It takes NaN to equal NaN.


def load_observer(path):
    """Load an observer whose weights are only a pattern, and which is therefore allowed to miss the readings."""
    return ao.Observer(ao.Observer.load(path).network, max_misfit=99)


def follow(estimator, plant, folder, rows):
    """Go on from the estimator's checkpoint and result, through so many rows of the log."""
    lines = (folder / "log.csv").read_text().splitlines(keepends=True)
    log = folder / "growing.csv"
    log.write_text("".join(lines[: rows + 1]))
    files = {"out": folder / f"{estimator.method}.csv", "checkpoint": folder / f"{estimator.method}.npz"}
    return list(ao.follow(estimator, plant, log, **files, once=True, late="1h"))


@pytest.mark.parametrize("name", ["written.toml", "saved.toml"])
def test_a_plant_file_with_every_key_is_saved_as_the_release_saved_it(name, folder):
    ao.Plant.load(folder / "every-key" / name).save(folder / "again.toml")
    assert_nothing_dropped(folder / "every-key/saved.toml", folder / "again.toml")


@pytest.mark.slow
def test_a_plant_file_with_every_key_gives_an_estimate_that_agrees(folder):
    files = folder / "every-key"
    plant = ao.Plant.load(files / "saved.toml")
    fit = ao.UKF().estimate(plant, plant.read_log(files / "log.csv", files / "lab.csv"))
    assert_agrees(fit.table.iloc[-1], read_last_row(files / "filtered.csv"))


def test_a_plant_file_has_the_same_steady_state_once_it_states_the_pressure_of_the_release(plant, folder):
    """The release's default pressure was a mistake. This test and the next two follow the upgrade steps."""
    expected = pd.read_csv(folder / "steady.csv").iloc[0]
    feed = {"maize": 9, "slurry": 12}
    upgraded = ao.steady_state(plant.updated(digester=RELEASE_PRESSURE), feed)
    assert upgraded.to_dict() == pytest.approx(expected.to_dict(), rel=1e-5)
    assert ao.steady_state(plant, feed)["p_total"] - expected["p_total"] == pytest.approx(0.073, abs=0.002)


def test_a_plant_file_with_a_feed_in_tons_is_told_how_to_say_which(folder):
    path = folder / "units/ton.toml"
    with pytest.raises(ao.InputError, match="short_ton"):
        ao.Plant.load(path)
    path.write_text(path.read_text().replace("ton/d", "short_ton/d"))
    assert ao.Plant.load(path).flows({"slurry": 30}) == pytest.approx([27.2155422])


def test_a_meter_in_normal_cubic_metres_is_at_zero_degrees_unless_its_unit_is_changed(folder):
    path = folder / "units/Nm3.toml"
    assert ao.Plant.load(path).sensor_scale("Q_gas") == pytest.approx(273.15 / 293.15)
    path.write_text(path.read_text().replace("Nm3/d", "m3/d"))
    assert ao.Plant.load(path).sensor_scale("Q_gas") == pytest.approx(1)


@pytest.mark.parametrize("method", METHODS)
def test_a_checkpoint_gives_its_last_row_and_keeps_its_plant_and_its_journal(method, folder):
    """The estimators' own states are converted, so they are checked by what they give."""
    ao.resume(folder / f"{method}.npz").save(folder / "again.npz")
    for name in (f"{method}.npz", "again.npz"):
        assert_same_row(ao.resume(folder / name).now.row, folder / f"{method}.csv")
    assert_nothing_dropped(folder / f"{method}.npz", folder / "again.npz", converted={"states", "reports", "prior"})


def test_a_converted_belief_has_the_acids_and_the_ph_of_the_stored_row(folder):
    now = ao.resume(folder / "ukf.npz").now
    drawn = now.estimate.sample(2000)
    for name in ("pH", "TS", "X_I"):
        assert drawn[name].median() == pytest.approx(now[name], abs=0.5 * now.std[name])
    assert drawn["VFA"].median() == pytest.approx(now["VFA"], abs=now.std["VFA"])
    assert drawn["pH"].std() == pytest.approx(now.std["pH"], rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_a_run_goes_on_under_its_unchanged_plant_file(method, plant, folder):
    observer = load_observer(folder / "trained.npz")
    estimator = {"ukf": ao.UKF(), "mhe": ao.MHE(horizon="6h"), "observer": observer}[method]
    assert len(follow(estimator, plant, folder, 28)) == 2
    row = follow(estimator, plant, folder, 30)[-1].row  # This starts from a checkpoint of today.
    assert_agrees(row, read_expected(folder, method))


def test_a_run_goes_on_once_its_pressure_is_stated_but_not_at_another(plant, folder):
    with pytest.raises(ao.InputError, match="another plant"):
        follow(ao.UKF(), plant.updated(digester={"pressure_bar": 1.013}), folder, 30)
    row = follow(ao.UKF(), plant.updated(digester=RELEASE_PRESSURE), folder, 30)[-1].row
    assert_agrees(row, read_expected(folder, "ukf"))


@pytest.mark.slow
def test_a_pinn_fit_with_a_logged_temperature_is_saved_again_whole_and_is_updated(folder):
    ao.PINN.load(folder / "pinn.npz").save(folder / "again.npz")
    assert_nothing_dropped(folder / "pinn.npz", folder / "again.npz", converted={"roughness", "widening"})
    fit = ao.PINN.load(folder / "again.npz")
    stored = read_last_row(folder / "pinn.csv")
    is_band = stored.index.str.endswith(("_std", "_probability"))  # These are worked out on loading, by today's filter.
    assert_same_values(fit.table.iloc[-1], stored[~is_band], rel=1e-6)
    assert_same_values(fit.table.iloc[-1], stored[is_band], rel=0.05)
    updated = fit.update(get_plant(fit.problem).read_log(folder / "log.csv"))
    assert_agrees(updated.table.iloc[-1], read_expected(folder, "updated pinn"))


def test_an_observer_is_saved_again_whole_and_gives_the_same_estimate(plant, folder):
    ao.Observer.load(folder / "trained.npz").save(folder / "again.npz")
    assert_nothing_dropped(folder / "trained.npz", folder / "again.npz")
    fit = load_observer(folder / "again.npz").estimate(plant, plant.read_log(folder / "log.csv"))
    assert_same_row(fit.table.iloc[-1], folder / "trained.csv", rel=1e-4)
    assert "trained at 0.940 bar" in fit.incidents.set_index("kind").loc["pressure", "detail"]


def test_an_observer_takes_a_plant_that_states_its_pressure_but_not_another(plant, folder):
    observer = load_observer(folder / "trained.npz")
    log = plant.read_log(folder / "log.csv")
    fit = observer.estimate(plant.updated(digester=RELEASE_PRESSURE), log)
    assert_same_row(fit.table.iloc[-1], folder / "trained.csv", rel=1e-4)
    with pytest.raises(ao.InputError, match=r"pressure_bar of 0\.94"):
        observer.estimate(plant.updated(digester={"pressure_bar": 1.1}), log)


def test_a_surrogate_is_saved_again_whole_and_is_simulated_at_the_pressure_of_its_training(folder, check):
    ao.Surrogate.load(folder / "surrogate.onnx").save(folder / "again.onnx")
    assert_nothing_dropped(folder / "surrogate.onnx", folder / "again.onnx")
    surrogate = ao.Surrogate.load(folder / "again.onnx")
    expected = pd.read_csv(folder / "surrogate.csv")
    pd.testing.assert_frame_equal(surrogate(expected[["t", "maize"]]), expected.drop(columns=["t", "maize"]), rtol=1e-9)
    model = pyo.ConcreteModel()
    model.tank = surrogate.block(maize=6, t=1)
    check("surrogate", ao.resimulate(model.tank).table.iloc[-1])


def test_a_split_has_the_same_parts_and_is_saved_again_whole(folder):
    split = ao.Split.load(folder / "split.json")
    stored = json.loads((folder / "split.json").read_bytes())
    for part in ("train", "validation", "test"):
        assert list(getattr(split, part)) == stored[part]
    split.save(folder / "again.json")
    assert_nothing_dropped(folder / "split.json", folder / "again.json")


@pytest.mark.slow
def test_a_study_starts_again_in_its_folder_and_gives_the_same_tables(folder):
    out = folder / "study/results"
    (out / "report.html").write_text("the release's report")
    stored = shutil.copytree(out, folder / "stored")

    result = ao.study(folder / "study/study.toml", out, workers=1)

    assert result.resumed == 0  # A study never mixes runs of two versions, since they would not compare.
    for name in ("summary.csv", "runs.csv", "nrmse.csv", "wins.csv"):
        expected = pd.read_csv(stored / name).drop(columns=UNREPEATABLE, errors="ignore")
        found = pd.read_csv(out / name)[expected.columns]
        pd.testing.assert_frame_equal(*(table.select_dtypes(exclude="number") for table in (found, expected)))
    old = json.loads((stored / "study.json").read_bytes())
    new = json.loads((out / "study.json").read_bytes())
    for key in ("study", "seeds", "points"):
        kept = {place: value for place, value in flatten(old[key]).items() if "estimate" not in place}  # Its defaults.
        assert kept.items() <= flatten(new[key]).items()
    assert {run.name for run in (stored / "runs").iterdir()} < {run.name for run in (out / "runs").iterdir()}


@pytest.mark.slow
def test_a_check_is_repeated_from_its_verdict_and_replaces_only_its_files(folder):
    out = folder / "check"
    (out / "report.html").write_text("the release's report")
    stored = shutil.copytree(out, folder / "stored")
    old = json.loads((out / "verdict.json").read_bytes())
    plant = ao.Plant.from_dict(old["plant"])

    result = ao.reconcile(plant, plant.read_log(out / "log.csv"), {"ukf": ao.UKF(), "earlier": out / "smoother.csv"})
    result.save(out)

    new = json.loads((out / "verdict.json").read_bytes())
    assert (new["agree"], new["findings"]) == (old["agree"], old["findings"])
    for now, then in {"ukf": "ukf", "earlier": "smoother"}.items():
        expected = flatten(old["methods"][then]["readings"])
        assert expected.keys() <= flatten(new["methods"][now]["readings"]).keys()
    assert_agrees(result.estimates["ukf"].table.iloc[-1], read_last_row(stored / "ukf.csv"))
    assert (out / "report.html").read_bytes() != (stored / "report.html").read_bytes()
    for name in ("log.csv", "smoother.csv"):
        assert (out / name).read_bytes() == (stored / name).read_bytes()

    # Only the verdict tells the release's files from the user's, which are never replaced.
    (stored / "verdict.json").unlink()
    with pytest.raises(ao.InputError, match="would be overwritten"):
        result.save(stored)
