"""No command loses a file."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("quick_start")
SLURRY = "TS_percent = 8\nVS_percent_of_TS = 80\nmethane_L_per_kg_VS = 200\n"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def with_substrate_file(run):
    """The plant file is in a folder of its own, and spells its keys as it likes."""
    Path("site/lab").mkdir(parents=True)
    Path("site/lab/slurry.toml").write_text(SLURRY)
    plant = Path("plant.toml").read_text().replace('substrate = "cattle_manure"', "Substrate = 'lab\\slurry.toml'")
    Path("site/plant.toml").write_text(plant.replace("[feeds.", "[Feeds."))
    Path("site/study.toml").write_text('plant = "plant.toml"\nseeds = 1\ndays = 1\n[candidates.ukf]\n')
    return run


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    "line",
    [
        "estimate site/plant.toml log.csv --out out.csv --save-plant {}",
        "estimate site/plant.toml log.csv --out out.csv --parameters {}",
        "estimate site/plant.toml log.csv --out {}",
        "simulate site/plant.toml log.csv --out {}",
        "forecast site/plant.toml log.csv --plan log.csv --out {}",
        "follow site/plant.toml log.csv --once --out out.csv --checkpoint {}",
        "train site/plant.toml --out {}",
    ],
)
def test_no_output_replaces_a_substrate_file(with_substrate_file, line, link):
    if link:
        link(Path("site/lab/slurry.toml").resolve(), "link")
    before = contents(".")
    status, error = with_substrate_file(line.format("link" if link else "site/../site/lab/slurry.toml"))
    assert status == 2 and "would be overwritten" in error and contents(".") == before


@pytest.mark.parametrize("line", ["reconcile site/plant.toml log.csv --out out", "study site/study.toml --out out"])
@pytest.mark.parametrize("target", ["site/plant.toml", "site/lab/slurry.toml", "truth.csv"])
def test_no_file_of_a_folder_replaces_one_that_is_the_users(with_substrate_file, line, target):
    Path("out").mkdir()
    Path("out/report.html").symlink_to(Path(target).resolve())
    before = contents(".")
    status, error = with_substrate_file(line)
    assert status == 2 and "report.html" in error and "would be overwritten" in error and contents(".") == before


@pytest.mark.slow
def test_a_reused_folder_holds_one_check(run):
    def list_names():
        return {path.name for path in Path("out").iterdir()} - {"reconciled.csv", "report.html", "verdict.json"}

    reconcile = "reconcile plant.toml log.csv --out out --end 2026-01-05T06:00"
    assert run(f"{reconcile} --method ukf --method ukf-smoother") == (0, "")
    Path("out/notes.csv").write_text("mine")
    assert run(f"{reconcile} --result out/ukf.csv") == (0, "") and list_names() == {"ukf.csv", "notes.csv"}


def test_redirected_output_is_utf_8_whatever_the_code_page(tmp_path):
    rows = "".join(f"2026-03-0{day},10.{day},5{day},5{day}\n" for day in range(1, 9))
    (tmp_path / "log.csv").write_text(f"time,Maize [t/d],Biogas [m³/h],CH₄ [%]\n{rows}", encoding="utf-8")
    words = [sys.executable, "-m", "adm1opt", "init", "log.csv"]
    done = subprocess.run(words, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    text = done.stdout.decode("utf-8")
    assert done.returncode == 0 and "CH₄" in text and tomllib.loads(text)["sensors"]["Biogas"]["unit"] == "m³/h"


def test_demo_draws_its_plot_and_overwrites_nothing(run, tmp_path):
    assert run("demo --days 1")[0] == 0
    assert (tmp_path / "adm1opt-demo/demo.png").stat().st_size > 10_000
    status, message = run("demo --out .")
    assert status == 2 and "plant.toml: exists already" in message
