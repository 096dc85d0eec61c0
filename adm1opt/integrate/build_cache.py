"""Compile C source into shared libraries, and cache them on disk.

A library's file is named `STEM-CHECKSUM`. The stem is a digest of the caller's key, the machine and the flags, so
unlike machines can share one cache. The checksum is that of the file, so a damaged one is never loaded.
"""

import atexit
import hashlib
import logging
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import numpy as np
import platformdirs
from filelock import FileLock

Loaded = TypeVar("Loaded")

# Without fused multiply-adds, machine code and CasADi's interpreter round alike. A function that C lacks must fail
# the build, since the library would load, and then end the process at its first call.
_FLAGS = ("-O1", "-ffp-contract=off", "-fPIC", "-shared", "-Werror=implicit-function-declaration")
_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
_LOAD_ERRORS = (OSError, RuntimeError)  # ctypes raises the first, and CasADi the second


class BuildError(Exception):
    """No library could be built and loaded. The message gives the cause for each compiler."""


@cache
def warn_once(message: str) -> None:
    """Log a warning. A run builds several libraries, and each would otherwise repeat it."""
    logging.getLogger("adm1opt").warning(message)


def cache_folder() -> Path:
    """Return the cache's folder, after making it for this user alone if need be."""
    folder = Path(os.environ.get("ADM1OPT_CACHE") or platformdirs.user_cache_dir("adm1opt"))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def load_library(
    key: str, source: Callable[[], str], load: Callable[[str], Loaded], flags: tuple[str, ...] = ()
) -> Loaded:
    """Return what `load` makes of a library's path, after building the library if the cache has none that loads.

    Args:
        key: A text that differs whenever the source does.
        source: Gives the C source. It is called only if there is something to build.
        load: Loads a library from its path.
        flags: Further flags for the compiler.

    Raises:
        BuildError: No compiler gave a library that loads.
    """
    if os.environ.get("CC") == "none":
        raise BuildError("CC is set to none")
    stem = _digest(" ".join((key, _describe_machine(), *_FLAGS, *flags)).encode())
    try:
        folder = cache_folder()
        if (loaded := _load_cached(folder, stem, load)) is not None:
            return loaded
        with FileLock(folder / f"{stem}.lock", mode=0o600):  # Of many jobs that start at once, one compiles.
            loaded = _load_cached(folder, stem, load)
            return _build(source(), flags, folder, stem, load) if loaded is None else loaded
    except OSError as error:
        warn_once(
            f"adm1opt cannot keep compiled code in its cache ({error.strerror}), so every run compiles anew. "
            "Set ADM1OPT_CACHE to a folder that can be written."
        )
        return _build(source(), flags, _make_temporary_folder(), stem, load)


@cache
def simd_extensions() -> frozenset[str]:
    """Return NumPy's names for the vector instructions that this processor has."""
    extensions = np.show_config("dicts")["SIMD Extensions"]
    return frozenset({*extensions.get("baseline", ()), *extensions.get("found", ())})


@cache
def _describe_machine() -> str:
    """Describe all that a library depends on. Zig, or a `CC` with -march=native, uses every processor feature."""
    cpuinfo = Path("/proc/cpuinfo")
    features = re.search(r"(?m)^(flags|Features)\s*:.*", cpuinfo.read_text()) if cpuinfo.exists() else None
    processor = features[0] if features else platform.processor()
    system = (sys.platform, platform.mac_ver()[0], *platform.libc_ver())
    return " ".join((*system, platform.machine(), processor, *sorted(simd_extensions())))


@cache
def _make_temporary_folder() -> Path:
    """Make a folder that stands in for the cache until the process ends."""
    folder = tempfile.mkdtemp(prefix="adm1opt-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _load_cached(folder: Path, stem: str, load: Callable[[str], Loaded]) -> Loaded | None:
    """Load a library of this user's whose content still matches the checksum in its name, if there is one."""
    for path in folder.glob(f"{stem}-*{_SUFFIX}"):
        try:
            is_owner = not hasattr(os, "getuid") or path.stat().st_uid == os.getuid()
            if is_owner and path.stem == f"{stem}-{_digest(path.read_bytes())}":
                return load(str(path))
        except _LOAD_ERRORS:
            continue  # The file stays, since another machine that shares the cache may be able to load it.
    return None


def _find_compilers() -> Iterator[str]:
    """Yield the command that `CC` holds, then the system's compilers, and then the one that pip brings."""
    if os.environ.get("CC", "").strip():
        yield os.environ["CC"]
    yield from filter(shutil.which, ("cc", "gcc", "clang"))
    if find_spec("ziglang"):
        yield f'"{sys.executable}" -m ziglang cc'


def _split_command(command: str) -> list[str]:
    """Split a command as a shell does, unless the whole of it is a program's path."""
    return [command] if shutil.which(command) else shlex.split(command.replace(os.sep, "/"))


def _build(source: str, flags: tuple[str, ...], folder: Path, stem: str, load: Callable[[str], Loaded]) -> Loaded:
    """Try each compiler in turn, until one gives a library that loads."""
    failures: list[str] = []
    for compiler in _find_compilers():
        try:
            loaded = _compile_and_load(compiler, source, flags, folder / stem, load)
        except BuildError as error:
            failures.append(f"{compiler} failed ({error})")
            continue
        if failures:
            warn_once(f"adm1opt compiled its code with {compiler}, because {', and '.join(failures)}.")
        return loaded
    raise BuildError(", and ".join(failures) or "no C compiler was found")


def _compile_and_load(
    compiler: str, source: str, flags: tuple[str, ...], stem: Path, load: Callable[[str], Loaded]
) -> Loaded:
    """Compile in a scratch folder, so that a library appears in the cache only once it is whole, and load it."""
    with tempfile.TemporaryDirectory(dir=stem.parent) as scratch:
        c_file = Path(scratch, "kernel.c")
        c_file.write_text(source, encoding="utf-8")
        built = c_file.with_suffix(_SUFFIX)
        try:
            command = [*_split_command(compiler), *_FLAGS, *flags, str(c_file), "-o", str(built), "-lm"]
            process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
        except (OSError, ValueError) as error:
            raise BuildError(error) from error
        if process.returncode or not built.exists():
            cause = _find_cause(process.stderr.replace(f"{scratch}{os.sep}", ""))
            raise BuildError(cause or f"it ended with status {process.returncode}, and made no library")
        built.chmod(0o700)
        path = built.replace(f"{stem}-{_digest(built.read_bytes())}{_SUFFIX}")
    try:
        return load(str(path))
    except _LOAD_ERRORS as error:
        path.unlink(missing_ok=True)
        cause = next((line for line in str(error).splitlines() if f"{path}: " in line), str(error))
        raise BuildError(f"its library cannot be loaded: {cause.rpartition(f'{path}: ')[2]:.200}") from error


def _find_cause(output: str) -> str:
    """Pick a compiler's first error or, if it names none, its first line."""
    lines = output.strip().splitlines() or [""]
    return next((line for line in lines if "error" in line), lines[0])[:200]
