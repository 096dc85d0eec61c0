import json
import re
import subprocess
import sys

import pandas as pd
import pytest

import adm1opt as ao


def read(path):
    return pd.read_csv(path, index_col=0, parse_dates=str(path).startswith("out"))


@pytest.mark.slow
def test_estimate_equals_the_python_call_and_writes_what_is_asked(run, short_fit, tmp_path):
    command = "estimate plant.toml log.csv --out out.csv --parameters p.csv --save-plant fitted.toml --plot fit.png"
    command += " --report page.html"
    assert run(command) == (0, "")
    assert ao.nrmse(read("out.csv"), short_fit.table).drop("S_cat").max() < 1e-3
    assert read("p.csv").loc["k_m_ac", "value"] == pytest.approx(ao.Plant.load("fitted.toml").value("k_m_ac"))
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert "The estimate agrees" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_rows_outside_the_window_are_not_used(run, short_twin):
    window = "--start 2026-01-06T00:00 --end 2026-01-07T00:00"
    spoiled = short_twin.table.copy()
    spoiled.iloc[:24] *= 3
    spoiled.iloc[49:] *= 3
    spoiled.to_csv("spoiled.csv")
    assert run(f"estimate plant.toml log.csv --out out.csv {window}")[0] == 0
    assert run(f"estimate plant.toml spoiled.csv --out out2.csv {window}")[0] == 0
    assert len(read("out.csv")) == 25 and read("out.csv").equals(read("out2.csv"))


@pytest.mark.slow
def test_moving_horizon_with_a_bound(run, tmp_path):
    """The bound is 250 times below the truth, so the first solve's iterations vary widely from twin to twin."""
    ao.twin(ao.example_plant().updated(digester={"pressure_bar": 0.940035}), "low_high", seed=3, days=6).save(tmp_path)
    window = "--end 2026-01-05T05:00 --horizon 6h --element 3h"
    assert run(f"estimate plant.toml log.csv --out out.csv --method mhe {window} --bound S_I=:0.02 --solves s.csv") == (
        0,
        "",
    )
    assert read("out.csv")["S_I"].max() < 0.0201 and (read("s.csv")["status"] == "solved").all()
    assert run("estimate plant.toml log.csv --out out.csv --method mhe --bound S_I=3")[0] == 2


@pytest.mark.slow
def test_the_networks(run):
    pytest.importorskip("torch")
    estimate = "estimate plant.toml log.csv --out out.csv --end 2026-01-05T20:00 --method"
    assert run(f"{estimate} pinn --seed 1 --save-network fit.npz") == (0, "")
    assert ao.PINN.load("fit.npz")["pH"].to_numpy() == pytest.approx(read("out.csv")["pH"])
    late = "--start 2026-01-10T20:00"
    assert run("train plant.toml --out observer.npz --steps 20") == (0, "")
    assert run(f"{estimate} observer --observer observer.npz") == (0, "") and "outside" in read("out.csv")
    assert run("follow plant.toml log.csv --out f.csv --once --method observer --observer observer.npz " + late)[0] == 0
    assert len(read("f.csv")) == 5 and "--observer does not apply" in run(f"{estimate} ukf --observer observer.npz")[1]


def test_without_torch_the_networks_say_how_to_get_it(short_twin, tmp_path):
    short_twin.save(tmp_path)
    script = "import sys; sys.modules['torch'] = None; from adm1opt.cli.commands import main; main()"
    command = [
        sys.executable,
        "-c",
        script,
        "estimate",
        "plant.toml",
        "log.csv",
        "--out",
        "out.csv",
        "--method",
        "pinn",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and 'pip install "adm1opt[torch]"' in done.stderr


@pytest.mark.slow
def test_the_filter_equals_the_python_call(run, short_filtered):
    assert run("estimate plant.toml log.csv --out out.csv --method ukf --end 2026-01-07") == (0, "")
    assert list(read("out.csv")) == list(short_filtered.table)
    assert ao.nrmse(read("out.csv"), short_filtered.table).max() < 1e-3


@pytest.mark.slow
def test_the_smoother_takes_the_filters_options(run, short_twin):
    options = "--blocks methanogenesis,charge_balance --feed known --limit 1e-6 --end 2026-01-06"
    assert run(f"estimate plant.toml log.csv --out out.csv --method ukf-smoother {options}") == (0, "")
    assert read("out.csv")["alarm_probability"].min() > 0.99 and read("out.csv")["maize_estimated_std"].max() < 1e-9


@pytest.mark.slow
def test_forecast_writes_the_plans_rows(run, short_twin, tmp_path):
    plan = short_twin.table[list(short_twin.plant.feeds)].iloc[48::24]
    plan.to_csv("plan.csv")
    assert run("forecast plant.toml log.csv --out out.csv --plan plan.csv --end 2026-01-07 --plot f.png") == (0, "")
    assert read("out.csv").index.equals(plan.index) and (read("out.csv")["Q_ch4_std"] > 0).all()
    assert (tmp_path / "f.png").exists()


def test_simulate_starts_from_the_given_state(run, data, living):
    assert (
        run(f"simulate plant.toml log.csv --out out.csv --form kinetic --initial {data}/initial_conservative.csv")[0]
        == 0
    )
    assert read("out.csv").iloc[0, :41].to_numpy() == pytest.approx(living.to_numpy())


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("estimate absent.toml log.csv --out out.csv", "absent.toml"),
        ("estimate plant.toml kinetics.csv --out out.csv", "kinetics.csv"),
        ("estimate plant.toml log.csv --out log.csv", "overwritten"),
        ("estimate plant.toml log.csv --out out.csv --save-plant plant.toml", "overwritten"),
        ("estimate plant.toml log.csv --out absent/out.csv", "folder"),
        ("estimate plant.toml log.csv --out out.csv --method colocation", "'collocation'"),
        ("estimate plant.toml log.csv --out out.csv --solver absent", "absent"),
        ("estimate plant.toml log.csv --out out.csv --start 2030-01-01", "no rows"),
        ("estimate plant.toml log.csv", "--out"),
        ("estimate plant.toml log.csv --out out.csv --method ukf --solver ipopt", "--solver does not apply"),
        ("estimate plant.toml log.csv --out out.csv --method ukf --blocks methanogens", "'methanogenesis'"),
        ("forecast plant.toml log.csv --out truth.csv --plan truth.csv", "overwritten"),
        ("forecast plant.toml log.csv --out out.csv --plan truth.csv", "truth.csv"),
        ("simulate plant.toml log.csv --out out.csv --form kinetik", "'kinetic'"),
        ("simulate plant.toml log.csv --out out.csv --initial kinetics.csv", "kinetics.csv"),
    ],
)
def test_bad_input_exits_with_2_and_changes_nothing(run, tmp_path, command, cause):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, message = run(command)
    assert status == 2 and cause in message and len(message.splitlines()) <= 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_solver_exits_with_1_and_keeps_the_old_result(run, short_twin, tmp_path):
    short_twin.table.assign(slurry=5000).to_csv("flood.csv")
    (tmp_path / "out.csv").write_text("old")
    status, message = run("simulate plant.toml flood.csv --out out.csv")
    assert status == 1 and "washout" in message
    assert (tmp_path / "out.csv").read_text() == "old"


@pytest.mark.parametrize(
    ("use", "absent"),
    [
        ("import adm1opt.cli.commands", "numpy pandas casadi pydantic"),
        ("ao.Plant, ao.simulate, ao.UKF", "torch pyomo idaes"),
        pytest.param("ao.Collocation", "torch idaes", marks=pytest.mark.slow),
    ],
)
def test_heavy_libraries_load_only_on_use(use, absent):
    script = f"import sys, adm1opt as ao; {use}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "adm1opt" in loaded and not set(absent.split()) & set(loaded)


def test_every_public_name_exists():
    assert all(getattr(ao, name) is not None for name in ao.__all__)


@pytest.mark.slow
def test_reconcile_exits_with_0_whatever_its_verdict(run, short_fit, tmp_path):
    short_fit.to_csv("mine.csv")
    command = "reconcile plant.toml log.csv --out check --end 2026-01-06 --method ukf-smoother --result mine.csv"
    assert run(command) == (0, "")
    files = {path.name for path in (tmp_path / "check").iterdir()}
    assert files == {"reconciled.csv", "ukf-smoother.csv", "report.html", "verdict.json"}
    verdict = json.loads((tmp_path / "check/verdict.json").read_text(encoding="utf-8"))
    assert verdict["agree"] is False and "time stamps" in verdict["methods"]["mine"]["left_out"]
    assert len(read("check/reconciled.csv")) == 25


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("reconcile plant.toml log.csv --out check --method ukff", "did you mean 'ukf'"),
        ("reconcile plant.toml log.csv --out check --result log.csv", "log.csv: .*S_su"),
        ("reconcile plant.toml log.csv --out . --result reconciled.csv", "would be overwritten"),
        ("reconcile plant.toml log.csv --out log.csv", "cannot be made"),
        ("estimate plant.toml log.csv --out out.csv --report page.pdf", "must end in .html"),
        ("study plant.toml --out check", "plant.toml: unknown key 'digester'"),
    ],
)
def test_checks_refuse_bad_input_before_any_work(run, tmp_path, command, message):
    status, error = run(command)
    assert status == 2 and re.search(message, error) and not (tmp_path / "check").exists()


def test_init_and_check_lead_from_a_log_to_a_plant_file(run, tmp_path):
    assert run("init log.csv --out draft.toml --volume 1500 --temperature 40") == (0, "")
    assert run("check draft.toml log.csv") == (0, "")
    assert "exists already" in run("init log.csv --out draft.toml")[1]
    (tmp_path / "wrong.toml").write_text((tmp_path / "draft.toml").read_text().replace("m3/h", "m3/d"))
    status, error = run("check wrong.toml log.csv")
    assert status == 2 and "check its unit (m3/d)" in error


def test_init_names_a_file_that_it_skips_and_the_option_that_reads_it(run, short_twin):
    daily = short_twin.table[list(short_twin.plant.feeds)].iloc[::24]
    daily.reset_index(drop=True).rename_axis("day").to_csv("feed.csv")
    short_twin.table[["biogas"]].to_csv("gas.csv")
    status, error = run("init feed.csv gas.csv --volume 1500 --temperature 40")
    assert status == 0 and re.fullmatch(r"Not read: feed.csv: it has no dates.* --time-zero\n", error)
    assert run("init feed.csv gas.csv --volume 1500 --temperature 40 --time-zero 2026-01-05 --out d.toml") == (0, "")
    assert run("check d.toml feed.csv gas.csv") == (0, "") and len(ao.Plant.load("d.toml").feeds) == 4


def test_init_takes_the_options_that_its_errors_name(run, tmp_path):
    rows = "".join(f"0{day}/03/2026;12.{day % 3}50;-999\n" for day in range(1, 9))
    (tmp_path / "odd.csv").write_text(f"Datum;Mais [kg];pH\n{rows}")
    assert "--date-order" in run("init odd.csv")[1] and "--decimal" in run("init odd.csv --date-order dmy")[1]
    assert "did you mean 'Datum'" in run("init odd.csv --time Date")[1]
    options = "--date-order dmy --decimal , --delimiter ; --missing -999 --start 2026-03-02 --end 2026-03-07"
    assert run(f"init odd.csv {options} --volume 1500 --temperature 40 --out d.toml") == (0, "")
    plant = ao.Plant.load("d.toml")
    assert not plant.sensors and plant.read_log("odd.csv").feed.values[0, 0] > 10


@pytest.mark.slow
def test_a_failure_writes_no_result_but_what_shows_why(run_in_folder, tmp_path):
    plant = ao.example_plant().updated(sensors={"NH4_N": {"rel_std": 0.001}}, estimate={"upsets": False})
    twin = ao.twin(plant, "stable_low", days=1, step="3h", every={"NH4_N": "3h"})
    twin.table.loc[twin.table.index[-1], "NH4_N"] *= 1.5
    twin.save(tmp_path)
    files = "--out out.csv --plot why.png --report why.html --set-aside aside.csv --parameters parameters.csv"
    status, message = run_in_folder(f"estimate plant.toml log.csv --method ukf {files}")
    assert status == 1 and "of an attempt that failed" in message
    written = {path.name for path in tmp_path.iterdir()} - {"plant.toml", "log.csv", "truth.csv", "kinetics.csv"}
    assert written == {"why.png", "why.html", "aside.csv"}
    page = (tmp_path / "why.html").read_text(encoding="utf-8")
    assert "<h1>There is no estimate of the digester" in page
    with pytest.raises(ao.SolverError) as failure:
        ao.UKF().estimate(twin.plant, twin.plant.read_log(twin.table))
    cause = str(failure.value).partition(": ")[2].splitlines()[0]
    assert cause in page and "NH4_N scatters" in page and failure.value.attempt["lost"].iloc[-1]
    with pytest.raises(ao.SolverError):
        failure.value.attempt.forecast(days=1)
