"""Compiling, caching and loading kernels, also with compilers and caches that are broken."""

import os
import platform
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import casadi as ca
import numpy as np
import pytest

from adm1opt.integrate import build_cache, kernel, simd, splitting

pytestmark = pytest.mark.skipif(not shutil.which("gcc") or sys.platform == "win32", reason="needs gcc and a shell")


def is_compiled(function):
    return kernel.compile_function(function).class_name() == "External"


def write_script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o700)
    return path


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADM1OPT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("CC", raising=False)
    build_cache.warn_once.cache_clear()
    return tmp_path / "cache"


def make_scaling(factor):
    x = ca.SX.sym("x")
    return ca.Function("scaling", [x], [factor * x])


def test_a_kernel_is_built_once_and_again_when_it_changes(cache, monkeypatch):
    assert is_compiled(make_scaling(3))
    assert float(kernel.compile_function(make_scaling(4))(2)) == 8
    monkeypatch.setattr(build_cache, "_find_compilers", list)
    assert is_compiled(make_scaling(3))
    assert len(list(cache.glob("*-*"))) == 2
    assert cache.stat().st_mode & 0o077 == 0


def test_a_damaged_library_is_never_loaded(cache):
    assert is_compiled(make_scaling(5))
    (library,) = cache.glob("*-*")
    whole = library.read_bytes()
    library.unlink()
    library.write_bytes(whole[:100])
    assert float(kernel.compile_function(make_scaling(5))(2)) == 10
    assert library.read_bytes() == whole


def test_jobs_that_start_at_once_compile_once(cache, tmp_path, monkeypatch):
    counting = write_script(tmp_path / "counting", f'echo >> "{tmp_path}/runs"; sleep 1; exec cc "$@"')
    monkeypatch.setenv("CC", str(counting))
    code = "import casadi as ca; from adm1opt.integrate.kernel import compile_function; x = ca.SX.sym('x')\n"
    code += "f = compile_function(ca.Function('f', [x], [7 * x])); print(f.class_name(), f(2))"
    jobs = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [job.communicate()[0] for job in jobs] == ["External 14\n"] * 3
    assert (tmp_path / "runs").read_text() == "\n"


def test_code_is_compiled_although_the_cache_cannot_be_written(cache, caplog):
    cache.write_text("a file, not a folder")
    assert is_compiled(make_scaling(6)) and float(kernel.compile_function(make_scaling(6))(2)) == 12
    assert caplog.text.count("Set ADM1OPT_CACHE") == 1


@pytest.mark.parametrize("rows", [0, 1, 8, 13])
def test_vector_lanes_give_exactly_the_interpreters_results(rows):
    x, p = ca.SX.sym("x", 2), ca.SX.sym("p")
    branches = ca.if_else(ca.logic_and(x[0] < p, x[1] <= 0), ca.fmax(ca.log(x[0]), p), ca.fmin(ca.fabs(x[1]), ca.inf))
    results = ca.vertcat(branches, ca.exp(x[0]) / (1 + x[1] ** 2), ca.fabs(p) ** -0.25, -2 * p, 1.5, x[0])
    results = ca.vertcat(results, ca.sign(x[0]) * p, ca.log1p(x[1]), ca.expm1(p), ca.hypot(x[0], p))
    function = ca.Function("mixed", [x, p], [results])
    evaluate = kernel.compile_batched(function)
    arguments = np.hsplit(np.random.default_rng(rows).normal(size=(rows, 3)), [2])
    assert not isinstance(evaluate, partial), "the scalar code was used"
    assert np.array_equal(evaluate(*arguments), kernel.call(function, *arguments), equal_nan=True)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("echo 'No developer tools were found' >&2; exit 1", "No developer tools were found"),
        ("exit 0", "made no library"),
        ('while [ "$1" != -o ]; do shift; done; echo rubbish > "$2"', "cannot be loaded"),
    ],
)
def test_the_next_compiler_is_tried_and_that_is_said_once(cache, tmp_path, monkeypatch, caplog, body, cause):
    stub = write_script(tmp_path / "bin" / "cc", body)
    monkeypatch.setenv("PATH", f"{stub.parent}{os.pathsep}{os.environ['PATH']}")
    assert is_compiled(make_scaling(8)) and is_compiled(make_scaling(9))
    (message,) = caplog.messages
    assert "with gcc, because cc failed" in message and cause in message
    assert len(list(cache.glob("*-*"))) == 2


@pytest.mark.parametrize("command", ["no-such-compiler", "gcc --no-such-flag", "gcc 'unclosed"])
def test_a_wrong_cc_is_named_and_passed_over(cache, monkeypatch, caplog, command):
    monkeypatch.setenv("CC", command)
    assert is_compiled(make_scaling(10)) and f"because {command} failed" in caplog.text


@pytest.mark.parametrize("form", ["{}", "'{}' -pthread"])
def test_cc_may_have_spaces_and_arguments(cache, tmp_path, monkeypatch, caplog, form):
    script = write_script(tmp_path / "my tools" / "cc", f'echo "$1" > "{tmp_path}/first"; exec gcc "$@"')
    monkeypatch.setenv("CC", form.format(script))
    assert is_compiled(make_scaling(11)) and not caplog.text
    assert ((tmp_path / "first").read_text() == "-pthread\n") == ("-pthread" in form)


@pytest.mark.parametrize(("variable", "cause"), [("PATH", "no C compiler was found"), ("CC", "CC is set to none")])
def test_interpreted_code_is_announced_once(cache, monkeypatch, caplog, variable, cause):
    monkeypatch.setenv(variable, "none")
    monkeypatch.setattr(build_cache, "find_spec", lambda name: None)
    x, p = ca.SX.sym("x"), ca.SX.sym("p")
    evaluate = kernel.compile_batched(ca.Function("product", [x, p], [x * p]))
    assert evaluate(np.array([[2.0]]), np.array([[3.0]])).tolist() == [[6]] and not is_compiled(make_scaling(12))
    (message,) = caplog.messages
    assert "interpreted" in message and cause in message


def test_code_that_cannot_be_vectorised_runs_row_by_row_and_says_so(cache, monkeypatch, caplog):
    monkeypatch.setattr(simd, "choose_flags", lambda: ("-mno-such-instructions",))
    x, p = ca.SX.sym("x"), ca.SX.sym("p")
    evaluate = kernel.compile_batched(ca.Function("sign_of", [x, p], [ca.sign(x) * p]))
    assert evaluate(np.array([[-2.0], [3.0]]), np.array([[5.0], [7.0]])).tolist() == [[-5], [7]]
    (message,) = caplog.messages
    assert "without vector instructions" in message


def test_a_function_that_c_lacks_is_interpreted(cache, caplog):
    x = ca.SX.sym("x")
    inverse = kernel.compile_function(ca.Function("inverse", [x], [ca.erfinv(ca.erf(x) / 2)]))
    assert float(inverse(9)) == pytest.approx(0.476936)
    assert "interpreted" in caplog.text and "erfinv" in caplog.text


@pytest.mark.parametrize("result", [ca.SX(1.5), ca.SX(0, 1)], ids=["constant", "empty"])
def test_a_function_that_reads_no_argument_needs_no_warning(cache, caplog, result):
    evaluate = kernel.compile_batched(ca.Function("constant", [ca.SX.sym("x"), ca.SX.sym("p")], [result]))
    assert evaluate(np.ones((2, 1)), np.ones((2, 1))).tolist() == [[1.5] * result.numel()] * 2
    assert not caplog.text


def test_a_cached_library_that_cannot_be_loaded_is_built_anew(cache, caplog):
    def refuse_foreign(path):
        if Path(path).read_bytes() == b"foreign":
            raise OSError("version GLIBC_9.9 not found")
        return Path(path)

    build = partial(build_cache.load_library, "key", lambda: "int answer = 42;", refuse_foreign)
    path = build()
    path.unlink()
    path.with_stem(f"{path.stem.partition('-')[0]}-{build_cache._digest(b'foreign')}").write_bytes(b"foreign")
    assert build() == path and path.exists() and not caplog.text


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (platform, "libc_ver", lambda: ("glibc", "9.9")),
        (platform, "machine", lambda: "riscv64"),
        (sys, "platform", "freebsd14"),
        (build_cache, "simd_extensions", lambda: frozenset({"SSE"})),
    ],
)
def test_unlike_machines_share_no_library(cache, monkeypatch, owner, name, value):
    monkeypatch.setattr(build_cache, "_describe_machine", build_cache._describe_machine.__wrapped__)
    build = partial(build_cache.load_library, "key", lambda: "int answer = 42;", Path)
    here = build()
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, value)
        assert build() != here
    assert build() == here


@pytest.mark.parametrize("part", [1, 7, 1000])
def test_code_that_is_split_into_parts_gives_the_same_numbers(cache, monkeypatch, part):
    monkeypatch.setattr(splitting, "_PART", part)
    x, u = ca.SX.sym("x", 12), ca.SX.sym("u", 2)
    mixed = ca.exp(ca.cumsum(x) / 9) * u[0] + x[::-1] * ca.if_else(x > 0, x, u[1])
    function = ca.Function("mixing", [x, u], [ca.vertcat(mixed / ca.sum1(mixed**2), 3, x[0])], {"cse": True})
    rows = np.split(np.random.default_rng(part).normal(size=(19, 14)), [12], axis=1)
    expected = kernel.call(function, *rows)
    assert is_compiled(function)
    assert (kernel.call(kernel.compile_function(function), *rows) == expected).all()
    assert (kernel.compile_batched(function)(*rows) == expected).all()
    assert len(list(cache.glob("*-*"))) == 2
