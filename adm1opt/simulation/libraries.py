"""C source as shared libraries, cached on disk."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import platformdirs

Loaded = TypeVar("Loaded")

# Without fused multiply-adds, machine code and CasADi's interpreter round alike.
_FLAGS = ("-O1", "-ffp-contract=off", "-fPIC", "-shared")
_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")


def cache_folder() -> Path:
    return Path(os.environ.get("ADM1OPT_CACHE") or platformdirs.user_cache_dir("adm1opt"))


def library(
    recipe: str, source: Callable[[], str], load: Callable[[str], Loaded], flags: tuple[str, ...] = ()
) -> Loaded | None:
    """What `load` makes of a library's path, or None where it cannot be built or stored.

    `recipe` must differ whenever the source does. The source itself is asked for only if there is something to build.
    """
    stem = _digest(" ".join((recipe, platform.machine(), *_FLAGS, *flags)).encode())
    try:
        folder = cache_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = _whole_library(folder, stem) or _build(source, flags, folder, stem)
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


def _build(source: Callable[[], str], flags: tuple[str, ...], folder: Path, stem: str) -> Path | None:
    candidates = [os.environ["CC"]] if "CC" in os.environ else ["cc", "gcc", "clang"]
    compiler = next(filter(None, map(shutil.which, candidates)), None)
    if compiler is None:
        return None
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        text, built = Path(scratch, "kernel.c"), Path(scratch, f"kernel{_SUFFIX}")
        text.write_text(source(), encoding="utf-8")
        subprocess.run([compiler, *_FLAGS, *flags, text, "-o", built, "-lm"], check=True, capture_output=True)
        return built.replace(folder / f"{stem}-{_digest(built.read_bytes())}{_SUFFIX}")
