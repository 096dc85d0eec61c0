"""Every command and option, on a log whose rows are so fast that the estimators pool them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import adm1opt as ao
from adm1opt.adm1da.species import STATES
from adm1opt.cli.commands import app
from adm1opt.studies import running
from adm1opt.studies.jobs import run_job

pytestmark = pytest.mark.usefixtures("quick_start")
START, END = "2026-01-05T00:20", "2026-01-05T07:40"
LOG = f"plant.toml fast.csv lab.csv --start {START}"
WINDOW = f"{LOG} --end {END}"
ESTIMATE = (
    f"estimate {WINDOW} --out out.csv --limit 0.5 --parameters parameters.csv --save-plant fitted.toml "
    "--plot plot.png --report report.html --set-aside aside.csv --method"
)
MHE = "--horizon 3h --every 2h --element 3h --solver ipopt"
FOLLOW = "follow plant.toml fast.csv lab.csv --start 2026-01-05T05:40 --out out.csv --once --method"
TABLES = [
    f"simulate {WINDOW} --out out.csv",
    f"simulate {WINDOW} --out out.csv --initial initial.csv --form kinetic --fill 0.9",
    f"{ESTIMATE} collocation --element 4h",
    f"{ESTIMATE} ukf --feed known",
    f"{ESTIMATE} ukf-smoother --blocks methanogenesis,charge_balance",
    f"{ESTIMATE} mhe {MHE} --solves solves.csv",
    f"{ESTIMATE} mhe {MHE} --bound acetate=:30",
    f"{ESTIMATE} pinn --window 1d --bands dropout --seed 1 --device cpu --save-network fit.npz",
    f"{ESTIMATE} observer --observer observer.npz",
]
FOLLOWED = [
    f"{FOLLOW} ukf --checkpoint run.npz --interval 2s --late 1d --limit 0.5 --report report.html",
    f"{FOLLOW} mhe {MHE} --bound acetate=:30 --max-seconds 20",
    f"{FOLLOW} observer --observer observer.npz",
]
FORECAST = f"forecast {WINDOW} --out out.csv --plan plan.csv --plot plot.png --limit 0.5 --method"
FORECASTS = [f"{FORECAST} ukf", f"{FORECAST} collocation", f"{FORECAST} observer --observer observer.npz"]
CHECKS = [
    f"reconcile {WINDOW} --out check --method collocation --method ukf-smoother --result result.csv --limit 0.5",
    f"reconcile {WINDOW} --out check --causal --observer observer.npz",
]
CHECK = f"check {WINDOW}"
TUNE = (
    f"train plant.toml week.csv --start {START} --end 2026-01-12T06:00 --out tuned.npz --observer observer.npz "
    "--steps 2 --seed 1 --device cpu"
)


def mark_slow(lines):
    """Return command lines as test cases, of which only the first is in the default run."""
    return [lines[0], *(pytest.param(line, marks=pytest.mark.slow) for line in lines[1:])]


@pytest.fixture(scope="module")
def twin():
    return ao.twin(ao.example_plant(), "stable_low", days=8 / 24, step="10min")


@pytest.fixture(scope="module")
def inputs(twin, tmp_path_factory):
    """The laboratory's sample lies between two of the logger's rows, and one pH reading is a spike."""
    twin.save(folder := tmp_path_factory.mktemp("pooled"))
    fast = twin.table.drop(columns="TS")
    fast.loc["2026-01-05T03:10", "pH"] = 2
    fast.to_csv(folder / "fast.csv")
    twin.table[["TS"]].iloc[[13]].shift(freq="3min").to_csv(folder / "lab.csv")
    twin.table[list(twin.plant.feeds)].shift(freq="7h").to_csv(folder / "plan.csv")
    twin.truth[list(STATES)].iloc[:1].to_csv(folder / "initial.csv", index=False)
    log = twin.plant.read_log(folder / "fast.csv", folder / "lab.csv", start=START, end=END)
    fit = ao.UKF().estimate(twin.plant, log)
    assert len(fit.table) < len(log.times) / 4
    fit.to_csv(folder / "result.csv")
    return folder


@pytest.fixture(scope="module")
def observer_file(twin, tmp_path_factory):
    path = tmp_path_factory.mktemp("observer") / "observer.npz"
    ao.Observer().train(twin.plant, steps=2).save(path)
    return path


@pytest.fixture
def succeed(run_in_folder, inputs, tmp_path, request):
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)

    def succeed(line):
        if "observer" in line or "pinn" in line:
            pytest.importorskip("torch")
        if "--observer" in line:
            shutil.copy(request.getfixturevalue("observer_file"), tmp_path)
        status, error = run_in_folder(line if shutil.which("ipopt") else line.replace("--solver ipopt", ""))
        assert status == 0, error

    return succeed


def read_times(path):
    """Of a result table, whose states must all be numbers."""
    table = pd.read_csv(path, index_col="time", parse_dates=True)
    assert np.isfinite(table[list(STATES)]).all(axis=None)
    return list(table.index)


def list_times(twin):
    return sorted([*twin.table[START:END].index, pd.Timestamp("2026-01-05T02:13")])


@pytest.mark.parametrize("line", mark_slow(TABLES), ids=lambda line: line.removeprefix(ESTIMATE).replace(WINDOW, ""))
def test_a_result_has_every_row_of_the_log(succeed, twin, line):
    succeed(line)
    assert read_times("out.csv") == list_times(twin)
    assert all(Path(word).stat().st_size for word in line.split() if Path(word).suffix[1:].isalpha())


@pytest.mark.parametrize("line", mark_slow(FOLLOWED), ids=lambda line: line.removeprefix(FOLLOW))
def test_following_gives_each_row_once(succeed, twin, line):
    succeed(line)
    succeed(line)
    assert read_times("out.csv") == list(twin.table["2026-01-05T05:40":].index)


@pytest.mark.parametrize("line", mark_slow(FORECASTS), ids=lambda line: line.removeprefix(FORECAST))
def test_a_forecast_has_the_plans_rows(succeed, twin, line):
    succeed(line)
    assert read_times("out.csv") == list(twin.table.shift(freq="7h")[END:].index)


@pytest.mark.slow
@pytest.mark.parametrize("line", CHECKS, ids=["whole record", "causal"])
def test_a_check_compares_every_method_at_every_row(succeed, twin, line):
    succeed(line)
    methods = json.loads(Path("check/verdict.json").read_text(encoding="utf-8"))["methods"]
    assert len(methods) == 3 and all("readings" in method for method in methods.values())
    assert all(read_times(path) == list_times(twin) for path in Path("check").glob("*.csv"))


@pytest.mark.slow
def test_an_observer_is_tuned(succeed, twin):
    times = pd.date_range(twin.table.index[0], periods=8 * 144, freq="10min", name="time")
    twin.table.sample(len(times), replace=True, random_state=0).set_axis(times).to_csv("week.csv")
    succeed(TUNE)
    assert ao.Observer.load("tuned.npz").network


def test_an_estimate_is_that_of_the_python_call(succeed):
    succeed(f"estimate {WINDOW} --out out.csv --method ukf")
    assert Path("out.csv").read_text() == Path("result.csv").read_text()


@pytest.mark.slow
def test_an_observer_is_trained(succeed):
    succeed("train plant.toml --out observer.npz --steps 1")
    assert ao.Observer.load("observer.npz").network


@pytest.mark.slow
def test_a_table_is_checked_beside_a_method(succeed):
    succeed(f"reconcile {WINDOW} --out check --method ukf-smoother --result result.csv")
    methods = json.loads(Path("check/verdict.json").read_text(encoding="utf-8"))["methods"]
    assert methods["ukf-smoother"]["fused"] and "causal" in methods["result"]["left_out"]


def test_a_draft_passes_the_check(succeed):
    succeed(CHECK)
    succeed("init fast.csv lab.csv --out draft.toml --volume 1500 --temperature 40")
    succeed("check draft.toml fast.csv lab.csv")
    assert len(ao.Plant.load("draft.toml").sensors) == 4


@pytest.mark.slow
def test_a_study_scores_fast_rows_and_resumes(succeed, monkeypatch):
    # A worker process would not have the quick search.
    monkeypatch.setattr(running, "run_locally", lambda jobs, _: ((job, run_job(job)) for job in jobs))
    Path("study.toml").write_text('plant = "plant.toml"\nseeds = 1\ndays = 1\nstep = "10min"\n[candidates.ukf]\n')
    succeed("study study.toml --out study --workers 1")
    summary = pd.read_csv("study/summary.csv", index_col="candidate")
    assert not summary["failed"].any() and 0 < summary.loc["ukf", "overall"] < 100
    monkeypatch.setattr(ao.StudyResult, "save", lambda *_: None)
    assert ao.study("study.toml", "study").resumed == len(summary)


@pytest.mark.parametrize("name", sorted(get_command(app).commands.keys() - {"init", "study", "demo"}))
def test_no_option_is_left_out_here(name):
    lines = [line.split() for line in (*TABLES, *FOLLOWED, *FORECASTS, *CHECKS, CHECK, TUNE)]
    used = {word for words in lines if words[0] == name for word in words}
    parameters = get_command(app).commands[name].params
    options = {option for parameter in parameters for option in parameter.opts if option[0] == "-"}
    assert options <= used
