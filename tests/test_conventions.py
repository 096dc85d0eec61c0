"""The conventions of `docs/architecture.md` that neither ruff nor import-linter can hold."""

import ast
import inspect
import re
from collections import Counter
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

import adm1opt as ao

NODES = {path: list(ast.walk(ast.parse(path.read_bytes()))) for path in Path(ao.__file__).parent.rglob("*.py")}
ROOT = Path(__file__).parent.parent
DOCS = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md") if page.stem != "architecture")
MAIN = "Plant Dae Model Problem Collocation UKF UKFSmoother MHE PINN Estimate Run follow simulate twin reconcile study"


def test_a_class_name_has_one_meaning():
    names = Counter(
        node.name.lstrip("_") for nodes in NODES.values() for node in nodes if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_no_variable_is_called_own():
    found = [
        f"{path.name}:{node.lineno}"
        for path, nodes in NODES.items()
        for node in nodes
        if "own" in (getattr(node, "id", None), getattr(node, "arg", None))
    ]
    assert found == []


def list_public_calls():
    """Return each public function, and each method of a public class that the manual mentions."""
    calls = {name: item for name in ao.__all__ if inspect.isfunction(item := getattr(ao, name))}
    for name in ao.__all__:
        for member, item in inspect.getmembers(getattr(ao, name), inspect.isroutine):
            is_ours = (getattr(item, "__module__", None) or "").startswith("adm1opt")
            if is_ours and not member.startswith("_") and (f".{member}(" in DOCS or f"`{member}(" in DOCS):
                calls[f"{name}.{member}"] = item
    return calls


@pytest.mark.parametrize(("name", "call"), list_public_calls().items(), ids=list_public_calls())
def test_a_public_call_describes_its_arguments_and_its_result(name, call):
    text = inspect.getdoc(call)
    signature = inspect.signature(call)
    described = text.partition("Args:")[2]
    assert [argument for argument in signature.parameters if argument != "self" and argument not in described] == []
    assert signature.return_annotation is None or "Returns:" in text or "Yields:" in text


@pytest.mark.parametrize("name", [name for name in ao.__all__ if is_dataclass(getattr(ao, name))])
def test_a_public_class_describes_its_fields(name):
    kind = getattr(ao, name)
    text = "".join(base.__doc__ or "" for base in kind.__mro__)
    assert [field.name for field in fields(kind) if not field.name.startswith("_") and field.name not in text] == []


@pytest.mark.parametrize("name", [name for name in MAIN.split() if name in ao.__all__])
def test_a_main_call_has_an_example(name):
    assert ">>>" in getattr(ao, name).__doc__


def test_the_architecture_page_names_every_package_and_only_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    packages = {path.parent.name for path in (ROOT / "adm1opt").glob("*/__init__.py")}
    assert set(re.findall(r"^\| `(\w+)` \|", page.partition("## From a log")[0], re.MULTILINE)) == packages
    files = re.findall(r"`([\w/]+\.(?:pyi?|md|toml))`", page)
    assert [name for name in files if not (ROOT / name).exists() and not (ROOT / "adm1opt" / name).exists()] == []
