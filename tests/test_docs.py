import doctest
import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import adm1opt as ao
from adm1opt.cli.commands import app

pytestmark = pytest.mark.usefixtures("quick_start")
ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NEEDS = {"observer": ["torch"], "pinn": ["torch"], "embedding": ["idaes", "omlt", "torch"]}
NEEDS["hybrid"] = ["omlt", "sklearn", "torch"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def having(language):
    """Parametrise a test by the pages that have code in a language. Snippets that estimate or train are slow."""
    slow = [pytest.mark.slow] if language == "python" else []
    pages = [page for page in PAGES if blocks(page, language)]
    marked = [pytest.param(page, marks=[] if page.stem == "README" else slow, id=page.name) for page in pages]
    return pytest.mark.parametrize("page", marked)


@pytest.fixture
def twin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (twin := ao.twin(ao.example_plant(), "stable_low", days=2)).save(tmp_path)
    twin.table[["maize", "manure", "litter", "slurry", "biogas", "methane", "pH"]].to_csv("scada.csv")
    twin.table[["TS"]].to_excel("lab.xlsx")
    return twin


@having("python")
def test_python_snippets_run(page, twin):
    known = {"ao": ao, "plant": twin.plant, "log": twin.log}
    for library in NEEDS.get(page.stem, ()):
        pytest.importorskip(library)
    for code in blocks(page, "python"):
        exec(code, known)


@pytest.mark.slow
@having("sh")
def test_commands_run(page, twin, monkeypatch):
    """Those that train for minutes, never end or need others' data are only parsed. Tests of their own run them."""
    for line in "".join(blocks(page, "sh")).replace("&&", "\n").splitlines():
        if (words := shlex.split(line, comments=True))[0] != "adm1opt":
            continue
        if page.stem in ("README", "start", "real-logs") and words[1] != "demo":
            out = [str(Path(words[-1]).with_stem("draft"))] * (words[1] == "init")
            result = CliRunner().invoke(app, words[1 : len(words) - len(out)] + out)
            assert result.exit_code == 0, result.output
        else:
            get_command(app).commands[words[1]].make_context(words[1], words[2:])


@having("toml")
def test_tables_are_valid(page, tmp_path):
    (tmp_path / "our_slurry.yaml").write_text("TS_percent: 8\nVS_percent_of_TS: 80\nmethane_L_per_kg_VS: 210")
    for table in map(tomllib.loads, blocks(page, "toml")):
        if "candidates" in table:
            assert len(ao.Study.from_dict(table).points) == 4
        elif "format" in table:
            assert ao.Plant.from_dict(table, tmp_path).sensors
        else:
            table = {"feeds": {"maize": table}} if "substrate" in table else table
            assert ao.example_plant().updated(**table) != ao.example_plant()


def find_examples(name):
    """Return the examples in the docstrings of a public name and of its members."""
    finder = doctest.DocTestFinder()
    found = finder.find(getattr(ao, name), name, module=False, globs={}) if callable(getattr(ao, name)) else []
    return [test for test in found if test.examples]


@pytest.mark.slow
@pytest.mark.parametrize("name", ao.__all__)
def test_docstring_examples_run(name, twin):
    for test in find_examples(name):
        test.globs.update(ao=ao, np=np, pd=pd, plant=twin.plant, log=twin.log)
        assert doctest.DocTestRunner(verbose=False).run(test).failed == 0


def test_the_api_page_lists_every_public_name():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.M)
    assert sorted(re.findall(r"`(\w+)`", " ".join(rows))) == sorted(ao._NAMES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_shipped_studies_are_valid():
    pytest.importorskip("torch")
    assert sorted(len(ao.Study.load(path).points) for path in ROOT.glob("examples/studies/*.toml")) == [1, 4]
