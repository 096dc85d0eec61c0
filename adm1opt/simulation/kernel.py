"""CasADi functions as machine code, cached on disk, and called on whole batches of NumPy rows."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from functools import lru_cache
from pathlib import Path

import casadi as ca
import numpy as np
import platformdirs

from adm1opt.core.dae import Array

# Without fused multiply-adds, machine code and CasADi's interpreter round alike.
_FLAGS = ("-O1", "-ffp-contract=off", "-fPIC", "-shared")
_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")


def cache_folder() -> Path:
    return Path(os.environ.get("ADM1OPT_CACHE") or platformdirs.user_cache_dir("adm1opt"))


def compiled(function: ca.Function) -> ca.Function:
    """The function as machine code or, where it cannot be built or stored, as it is."""
    recipe = (function.serialize(), ca.__version__, platform.machine(), *_FLAGS)
    stem = f"{function.name()}-{_digest(' '.join(recipe).encode())}"
    try:
        folder = cache_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        library = _whole_library(folder, stem) or _build(function, folder, stem)
        return ca.external(function.name(), str(library)) if library else function
    except (OSError, RuntimeError, subprocess.CalledProcessError):
        return function


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _whole_library(folder: Path, stem: str) -> Path | None:
    """A cached library of this user's whose content still matches the checksum in its name."""
    for path in folder.glob(f"{stem}-*{_SUFFIX}"):
        mine = not hasattr(os, "getuid") or path.stat().st_uid == os.getuid()
        if mine and path.stem == f"{stem}-{_digest(path.read_bytes())}":
            return path
    return None


def _build(function: ca.Function, folder: Path, stem: str) -> Path | None:
    candidates = [os.environ["CC"]] if "CC" in os.environ else ["cc", "gcc", "clang"]
    compiler = next(filter(None, map(shutil.which, candidates)), None)
    if compiler is None:
        return None
    generator = ca.CodeGenerator("kernel")
    generator.add(function)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source, library = Path(scratch, "kernel.c"), Path(scratch, f"kernel{_SUFFIX}")
        source.write_text(generator.dump(), encoding="utf-8")
        subprocess.run([compiler, *_FLAGS, source, "-o", library, "-lm"], check=True, capture_output=True)
        return library.replace(folder / f"{stem}-{_digest(library.read_bytes())}{_SUFFIX}")


def call(function: ca.Function, *arguments: Array) -> Array:
    """Evaluate a function with one dense result for each row of its equally long arguments."""
    rows = [np.ascontiguousarray(argument, dtype=float) for argument in arguments]
    result = np.empty((len(rows[0]), function.nnz_out(0)))
    if result.size:
        buffer, evaluate = _mapped(function, len(result)).buffer()
        for position, argument in enumerate(rows):
            if argument.size:
                buffer.set_arg(position, argument.data)
        buffer.set_res(0, result.data)
        evaluate()
    return result


@lru_cache(maxsize=1024)
def _mapped(function: ca.Function, count: int) -> ca.Function:
    return function.map(count)
