"""What a result was made with."""

import hashlib
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from adm1opt.files import data_folder

_LIBRARIES = ("adm1opt", "casadi", "numpy", "pandas", "pyomo", "scipy", "torch")


@cache
def provenance() -> dict[str, Any]:
    """`versions`, a digest of the `source`, and the `commit` and whether it is `dirty`: None outside a checkout.

    The result is shared: do not change it.
    """
    versions, digest = {"python": platform.python_version()}, hashlib.sha256()
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    package, data = Path(__file__).parent, [data_folder(name) for name in ("models", "solvers")]
    code = (path for path in package.rglob("*.py") if path.parent not in data)
    for path in (*sorted(code, key=Path.as_posix), *sorted(path for own in data for path in own.rglob("*.toml"))):
        digest.update(path.read_text(encoding="utf-8").encode())
    return {"versions": versions, **_checkout(package), "source": digest.hexdigest()[:16]}


def _checkout(package: Path) -> dict[str, Any]:
    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", *words]
        return subprocess.run(
            command, cwd=package, capture_output=True, check=True, text=True, timeout=20
        ).stdout.strip()

    try:
        git("ls-files", "--error-unmatch", "__init__.py")  # an installed copy may lie within some other repository
        return {"commit": git("rev-parse", "HEAD"), "dirty": bool(git("status", "--porcelain"))}
    except (OSError, subprocess.SubprocessError):
        return {"commit": None, "dirty": None}
