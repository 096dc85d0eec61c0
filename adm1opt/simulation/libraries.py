"""C source as shared libraries, cached on disk."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import FileLock

Loaded = TypeVar("Loaded")

# Without fused multiply-adds, machine code and CasADi's interpreter round alike.
_FLAGS = ("-O1", "-ffp-contract=off", "-fPIC", "-shared")
_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")


def cache_folder() -> Path:
    """It is made if need be, for this user alone."""
    folder = Path(os.environ.get("ADM1OPT_CACHE") or platformdirs.user_cache_dir("adm1opt"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def library(
    recipe: str, source: Callable[[], str], load: Callable[[str], Loaded], flags: tuple[str, ...] = ()
) -> Loaded | None:
    """What `load` makes of a library's path, or None where it cannot be built or stored.

    `recipe` must differ whenever the source does. The source itself is asked for only if there is something to build.
    """
    stem = _digest(" ".join((recipe, platform.machine(), *_FLAGS, *flags)).encode())
    try:
        folder = cache_folder()
        if not (path := _whole_library(folder, stem)) and (compiler := _compiler()):
            with FileLock(folder / f"{stem}.lock", mode=0o600):  # of many jobs that start at once, one compiles
                path = _whole_library(folder, stem) or _build([*compiler, *_FLAGS, *flags], source(), folder, stem)
        return load(str(path)) if path else None
    except (OSError, RuntimeError, subprocess.CalledProcessError):
        return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _whole_library(folder: Path, stem: str) -> Path | None:
    """A cached library of this user's whose content still matches the checksum in its name."""
    for path in folder.glob(f"{stem}-*{_SUFFIX}"):
        mine = not hasattr(os, "getuid") or path.stat().st_uid == os.getuid()
        if mine and path.stem == f"{stem}-{_digest(path.read_bytes())}":
            return path
    return None


def _compiler() -> list[str]:
    """The command for the one that `CC` names, or else the system's, or else the one that pip brings."""
    candidates = [os.environ["CC"]] if "CC" in os.environ else ["cc", "gcc", "clang"]
    if found := next(filter(None, map(shutil.which, candidates)), None):
        return [found]
    return [sys.executable, "-m", "ziglang", "cc"] if "CC" not in os.environ and find_spec("ziglang") else []


def _build(command: list[str], source: str, folder: Path, stem: str) -> Path:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        text, built = Path(scratch, "kernel.c"), Path(scratch, f"kernel{_SUFFIX}")
        text.write_text(source, encoding="utf-8")
        subprocess.run([*command, text, "-o", built, "-lm"], check=True, capture_output=True)
        built.chmod(0o700)
        return built.replace(folder / f"{stem}-{_digest(built.read_bytes())}{_SUFFIX}")
