import re
import tomllib
from pathlib import Path

import pytest

import adm1opt as ao

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        *(
            f"docs/{n}.md"
            for n in ("estimation", "filter", "mhe", "model", "observer", "online", "pinn", "plant-file", "pyomo")
        ),
        "docs/reconciliation.md",
        "docs/real-logs.md",
        "docs/studies.md",
        "docs/embedding.md",
        "docs/hybrid.md",
    ],
)
def test_snippets_run(name, tmp_path, monkeypatch):
    if name in ("docs/observer.md", "docs/pinn.md"):
        pytest.importorskip("torch")
    if name in ("docs/embedding.md", "docs/hybrid.md"):
        for library in ("idaes", "omlt", "sklearn", "torch"):
            pytest.importorskip(library)
    twin = ao.twin(ao.example_plant(), "stable_low", days=2)
    twin.save(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert blocks(ROOT / name, "python")
    known = {"ao": ao, "plant": twin.plant, "log": twin.log}
    for code in blocks(ROOT / name, "python"):
        exec(code, known)


def test_plant_file_tables_in_the_manual_are_valid():
    tables = [tomllib.loads(text) for text in blocks(ROOT / "docs/estimation.md", "toml")]
    plant = ao.example_plant().updated(**tables[0], **tables[1])
    assert "pH.offset" in plant.estimate.parameters and plant.prior.history


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_manuals_study_and_the_shipped_ones_are_valid():
    pytest.importorskip("torch")
    (text,) = blocks(ROOT / "docs/studies.md", "toml")
    assert len(ao.Study.from_dict(tomllib.loads(text)).points) == 4
    assert sorted(len(ao.Study.load(path).points) for path in ROOT.glob("examples/studies/*.toml")) == [1, 4]
