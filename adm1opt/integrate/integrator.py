"""A DAE as compiled functions that work on whole batches, with step-size control.

Steps are those of the Rosenbrock method Rodas4. Their size is chosen by the standard controller of Hairer and Wanner
(1996, Solving Ordinary Differential Equations II, section IV.8).
"""

from collections.abc import Callable
from functools import cache, cached_property

import casadi as ca
import numpy as np

from adm1opt.arrays import Array, Bool, Float
from adm1opt.dae.backends import casadi_ops
from adm1opt.dae.equations import Dae
from adm1opt.files import read_shipped
from adm1opt.integrate.kernel import call, compile_batched, compile_function
from adm1opt.integrate.rosenbrock import ERROR_ORDER, rodas4

Variables = Float[Array, "rows variables"]
Inputs = Float[Array, "rows inputs"]
Path = Float[Array, "rows intervals variables"]
RowFunction = Callable[[Float[Array, "rows a"], Float[Array, "rows b"]], Float[Array, "rows c"]]
_Carry = Float[Array, "rows variables+4"]

_DEFAULT_FLOOR = 1e-3
_MIN_STEP = 1e-14  # In days. The fastest chemical reactions take about 1e-8.
_UNROLLED = 128  # The attempts that a lone trajectory makes between returns to Python.
_NEWTON_ITERATIONS = 100
_DAMPINGS = 0.25 ** np.arange(8)  # The shares of a Newton step that a line search tries.
# The entries that follow the variables in the row that one attempt hands to the next: the step size, the time into the
# interval, the attempts in it, and the intervals passed.
_STEP, _ELAPSED, _ATTEMPTS, _PASSED = range(-4, 0)


class Integrator:
    """Evaluates and integrates a DAE for many rows at once. A row that fails comes back as NaN.

    Attributes:
        output_names: the names of the DAE's outputs.
        floors: for each variable, the size below which its error is judged absolutely.
    """

    def __init__(self, dae: Dae) -> None:
        self.dae = dae
        self._y = ca.SX.sym("y", len(dae.variables))
        self._u = ca.SX.sym("u", len(dae.inputs))
        named = dict(zip(dae.variables + dae.inputs, ca.vertsplit(ca.vertcat(self._y, self._u)), strict=True))
        rates, residuals, outputs = dae.evaluate(named, casadi_ops())
        rhs = [rates[name] for name in dae.states] + [residuals[name] for name in dae.algebraics]
        self.rhs_function = self._make_function("right", ca.vertcat(*rhs))
        self.output_function = self._make_function("observe", ca.vertcat(*outputs.values()))
        self.output_names = tuple(outputs)
        self.floors = np.array([dae.floors.get(name, _DEFAULT_FLOOR) for name in dae.variables])
        self._newtons: dict[tuple[str, ...], RowFunction] = {}

    def rhs(self, y: Variables, u: Inputs) -> Variables:
        """Return the states' derivatives, followed by the algebraic residuals."""
        return call(self.rhs_function, y, u)

    def rhs_jacobian(self, y: Variables, u: Inputs) -> Float[Array, "rows variables variables"]:
        """Return the derivatives of `rhs` by the variables."""
        return call(self._rhs_jacobian, y, u).reshape(*y.shape, -1)

    def outputs(self, y: Variables, u: Inputs) -> Float[Array, "rows outputs"]:
        """Return the outputs, in the order of `output_names`."""
        return self._outputs(y, u)

    def solve_algebraic(self, y: Variables, u: Inputs, kept: tuple[str, ...] | None = None) -> Variables:
        """Solve the algebraic equations from `y`, for all variables but those `kept`: by default, the coordinates."""
        if not self.dae.algebraics:
            return y
        if (kept := kept or self.dae.coordinates) not in self._newtons:
            self._newtons[kept] = self._make_newton(kept)
        for _ in range(_NEWTON_ITERATIONS):
            stepped = self._newtons[kept](y, u)
            y = stepped[:, :-1]
            moving = stepped[:, -1] > 1e-6  # The step after one of this size is below rounding.
            if not moving.any():
                break
        return np.where(moving[:, None], np.nan, y)

    def integrate(
        self,
        y: Variables,
        u: Float[Array, "rows intervals inputs"],
        widths: Float[Array, "*rows intervals"],
        rtol: float,
        max_attempts: int = 10_000,
    ) -> Path:
        """Integrate each row through intervals of constant input, with its own step sizes.

        Args:
            y: the variables at the start. They must satisfy the algebraic equations.
            widths: the intervals' lengths in days, for all rows or for each.
            max_attempts: the steps that may be tried in an interval before its row counts as failed.

        Returns:
            The variables at the end of each interval.
        """
        rows, intervals, inputs = u.shape
        table = np.empty((rows, intervals, inputs + 2))
        table[..., :inputs] = u
        table[..., -2] = widths
        table[..., -1] = rtol
        carry = np.zeros((rows, y.shape[1] + 4))
        carry[:, :_STEP] = y
        carry[:, _STEP] = table[:, 0, -2].clip(min=10 * _MIN_STEP)
        ends = np.full((rows, intervals, y.shape[1]), np.nan)
        run = self._run_single if rows == 1 and intervals > _UNROLLED // 8 else self._run_batch
        run(carry, table, ends, max_attempts)
        return ends

    def _run_batch(self, carry: _Carry, table: Float[Array, "rows intervals _"], ends: Path, limit: int) -> None:
        """Fill `ends`, with one attempt for all unfinished rows in each call of the compiled code."""
        active = np.flatnonzero(np.isfinite(carry).all(axis=1))
        carry = carry[active]
        reached = np.zeros(len(active), dtype=int)
        while len(active):
            carry = self._attempts(carry, table[active, reached])
            done = np.flatnonzero(carry[:, _ATTEMPTS] == 0)
            ends[active[done], reached[done]] = carry[done, :_STEP]
            reached[done] += 1
            if not (going := (reached < ends.shape[1]) & _can_go_on(carry, limit)).all():
                active = active[going]
                reached = reached[going]
                carry = carry[going]

    def _run_single(self, carry: _Carry, table: Float[Array, "1 intervals _"], ends: Path, limit: int) -> None:
        """Fill `ends` for one long trajectory, with many attempts in each call of the compiled code."""
        reached = 0
        intervals = ends.shape[1]
        while reached < intervals and _can_go_on(carry, limit).all() and np.isfinite(carry).all():
            ahead = table[:, np.minimum(reached + np.arange(_UNROLLED), intervals - 1)]
            tried = call(self._unrolled, carry, ahead).reshape(_UNROLLED, -1)
            done = tried[tried[:, _ATTEMPTS] == 0][: intervals - reached]
            ends[0, reached : reached + len(done)] = done[:, :_STEP]
            reached += len(done)
            carry = tried[-1:]
            carry[:, _PASSED] = 0

    def _make_function(self, name: str, result: ca.SX) -> ca.Function:
        return ca.Function(name, [self._y, self._u], [ca.densify(ca.SX(result))], {"cse": True})

    @cached_property
    def _outputs(self) -> RowFunction:
        return compile_batched(self.output_function)

    @cached_property
    def _rhs_jacobian(self) -> ca.Function:
        """CasADi stores a matrix by columns, so the transpose comes out as NumPy's rows."""
        return self._make_function("jacobian", ca.jacobian(self.rhs_function(self._y, self._u), self._y).T)

    def _make_newton(self, kept: tuple[str, ...]) -> RowFunction:
        """Compile a damped Newton step on the algebraic equations. It gives the new variables, and the step's size.

        A variable's step is bounded by its `step_limits` or, if it is positive, by a factor of ten. Where an unknown
        has neither bound, a line search takes the longest share of the step that passes Deuflhard's natural
        monotonicity test (2004, Newton Methods for Nonlinear Problems).
        """
        dae = self.dae
        y = self._y
        unknown = [i for i, name in enumerate(dae.variables) if name not in kept]
        residuals = self.rhs_function(y, self._u)[len(dae.states) :]
        inverse = ca.inv(ca.jacobian(residuals, y[unknown]))
        steps = -inverse @ residuals
        scale = ca.fabs(y[unknown]) + self.floors[unknown]
        size = ca.sum1(ca.fabs(steps) / scale)

        def advance(share: float) -> ca.SX:
            moved = ca.vertsplit(y)
            for i, step in zip(unknown, ca.vertsplit(share * steps), strict=True):
                if dae.variables[i] in dae.positive:
                    step = ca.fmin(ca.fmax(step, -0.9 * y[i]), 9 * y[i] + self.floors[i])
                if limit := dae.step_limits.get(dae.variables[i]):
                    step = ca.fmin(ca.fmax(step, -limit), limit)
                moved[i] = y[i] + step
            return ca.vertcat(*moved)

        bounded = {dae.variables[i] for i in unknown} <= {*dae.positive, *dae.step_limits}
        *longer, shortest = [1.0] if bounded else _DAMPINGS.tolist()
        new = advance(shortest)
        for share in reversed(longer):
            tried = advance(share)
            left = inverse @ self.rhs_function(tried, self._u)[len(dae.states) :]
            new = ca.if_else(ca.sum1(ca.fabs(left) / scale) <= (1 - share / 10) * size, tried, new)
        return compile_batched(self._make_function("newton", ca.vertcat(new, ca.if_else(size < ca.inf, size, ca.inf))))

    @cached_property
    def _attempt(self) -> ca.Function:
        """A function that tries one step, keeps it if it is accurate, and chooses the next step's size.

        Its arguments are the carried row, and the inputs followed by the interval's width and `rtol`.
        """
        y = self._y
        h, elapsed, attempts, passed, width, rtol = ca.vertsplit(ca.SX.sym("control", 6))
        left = width - elapsed
        last = left <= 1.1 * h
        step = ca.if_else(last, left, ca.fmin(h, left / 2))
        new, error = rodas4(lambda point: self.rhs_function(point, self._u), y, step, len(self.dae.states))

        # A positive variable that undershoots zero is reflected, and the reflection counts as error.
        named = zip(self.dae.variables, ca.vertsplit(new), strict=True)
        kept = ca.vertcat(*(ca.fabs(x) if name in self.dae.positive else x for name, x in named))
        scaled = (ca.fabs(error) + kept - new) / (rtol * (ca.fmax(ca.fabs(y), ca.fabs(new)) + self.floors))
        norm = ca.if_else(ca.sum1(scaled) < ca.inf, ca.mmax(scaled), ca.inf)  # The maximum alone would skip a NaN.

        good = norm <= 1
        done = ca.logic_and(good, last)
        proposed = step * ca.fmin(6, ca.fmax(0.1, 0.85 * norm ** (-1 / ERROR_ORDER)))
        carried = ca.vertcat(
            ca.if_else(good, kept, y),
            ca.if_else(done, ca.fmax(proposed, h), proposed),
            ca.if_else(done, 0, elapsed + good * step),
            ca.if_else(done, 0, attempts + 1),
            passed + done,
        )
        arguments = [ca.vertcat(y, h, elapsed, attempts, passed), ca.vertcat(self._u, width, rtol)]
        return ca.Function("attempt", arguments, [ca.densify(carried)], {"cse": True})

    @cached_property
    def _attempts(self) -> RowFunction:
        return compile_batched(self._attempt)

    @cached_property
    def _unrolled(self) -> ca.Function:
        """Many attempts in a row, each on the interval that the ones before it have reached."""
        attempt = compile_function(self._attempt)
        length = attempt.size1_in(1)
        table = ca.MX.sym("table", length * _UNROLLED)
        carries = [ca.MX.sym("carry", attempt.size1_in(0))]
        for _ in range(_UNROLLED):
            carries.append(attempt(carries[-1], table.nz[carries[-1][_PASSED] * length + np.arange(length)]))
        return ca.Function("window", [carries[0], table], [ca.vertcat(*carries[1:])])


def _can_go_on(carry: _Carry, max_attempts: int) -> Bool[Array, "rows"]:
    return (carry[:, _STEP] > _MIN_STEP) & (carry[:, _ATTEMPTS] < max_attempts)


def get_rtol(purpose: str) -> float:
    """Return the relative tolerance that `solvers/integrator.toml` gives for a purpose."""
    return read_shipped("solvers", "integrator")["rtol"][purpose]


@cache
def get_integrator(dae: Dae) -> Integrator:
    """Return a DAE's integrator, which is built only once."""
    return Integrator(dae)
