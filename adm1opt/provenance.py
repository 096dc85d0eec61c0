"""The record of the code and libraries that made a result."""

import hashlib
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from adm1opt.files import data_folder

_PACKAGE = Path(__file__).parent
_LIBRARIES = ("adm1opt", "casadi", "numpy", "pandas", "pyomo", "scipy", "torch")


@cache
def read_provenance() -> dict[str, Any]:
    """Describe the running code. The result is shared, so do not change it.

    Returns:
        The `versions` of Python and the libraries, git's `commit` and whether the checkout is `dirty` (both None
        outside a checkout), and a digest of the package's `source` and shipped data.
    """
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    folders = [data_folder("models"), data_folder("solvers")]
    code = sorted((path for path in _PACKAGE.rglob("*.py") if path.parent not in folders), key=Path.as_posix)
    data = sorted(path for folder in folders for path in folder.rglob("*.toml"))
    source = hashlib.sha256("".join(path.read_text(encoding="utf-8") for path in code + data).encode())
    try:
        _run_git("ls-files", "--error-unmatch", "__init__.py")  # An installed copy may lie in some other repository.
        checkout = {"commit": _run_git("rev-parse", "HEAD"), "dirty": bool(_run_git("status", "--porcelain"))}
    except (OSError, subprocess.SubprocessError):
        checkout = {"commit": None, "dirty": None}
    return {"versions": versions, **checkout, "source": source.hexdigest()[:16]}


def _run_git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.check_output(command, cwd=_PACKAGE, stderr=subprocess.DEVNULL, text=True, timeout=20).strip()
