"""The fed-batch fit beside the package sindae's, on the same readings: python benchmarks/sindae_peer.py

It needs `pip install sindae==1.0.2`, and Pyomo's pynumero_ASL, built from Pyomo's contrib/pynumero/src:

    micromamba create -y -p "$ASL" -c conda-forge ampl-asl
    g++ -O2 -shared -fPIC -I"$ASL/include/asl" AmplInterface.cpp -L"$ASL/lib" -lasl -Wl,-rpath,"$ASL/lib" \\
        -o ~/.pyomo/lib/libpynumero_ASL.so

Both get the same balances, starts and bounds. sindae has the mesh and network of its published case: all four states
into 20-20 softplus. adm1opt has the example's: the substrate alone into six tanh units, so its problem is smaller.
sindae's smoother may warn that it stopped at its iteration limit; the status that is printed is that of its training.
"""

import os
import runpy
from pathlib import Path

import jax
import numpy as np
import pyomo.environ as pyo
import sindae
from pyomo.dae import ContinuousSet, DerivativeVar

import adm1opt as ao

EXAMPLE = runpy.run_path(Path(__file__).parent.parent / "examples/hybrid/fed_batch.py")
STATES = EXAMPLE["STATES"]
NOISE = EXAMPLE["NOISE"]
STARTS = EXAMPLE["STARTS"]


class Reactor(sindae.ProblemDefinition):
    """The example's equations. sindae's own fed-batch problem dilutes the product by P/X instead of P/V."""

    def build_trajectory(self, block, run):
        start = dict(zip(STATES, self.ics[run].tolist(), strict=True))
        block.t = ContinuousSet(bounds=self.t_span)
        block.state = pyo.Var(block.t, STATES, bounds=(0, None), initialize=1.0)
        block.mu = pyo.Var(block.t, initialize=0.1)
        block.slope = DerivativeVar(block.state, wrt=block.t)

        def balance(b, t, name):
            v = {state: b.state[t, state] for state in STATES} | {"mu": b.mu[t], "S_f": start["S"]}
            return b.slope[t, name] == EXAMPLE["reactor"](v, None)[name]

        block.balance = pyo.Constraint(block.t, STATES, rule=balance)
        for name, value in start.items():
            block.state[block.t.first(), name].fix(value)

    def get_input_vars(self, block, t):
        return [block.state[t, name] for name in STATES]

    def get_output_vars(self, block, t):
        return [block.mu[t]]


def fit_with_sindae(tables):
    """Return the fitted states at the readings' times, and the solver's status."""
    times = [table.index.to_numpy() for table in tables]
    values = [table.to_numpy() for table in tables]
    problem = Reactor(STARTS, 4, 1, (0.0, 40.0), nfe=40, ncp=3, obs_times=times, obs_values=values)
    fit = sindae.HybridDAE(
        method="simultaneous",
        net=sindae.SimpleMLP(4, 1, [20, 20], [jax.nn.softplus] * 2),
        smoother=sindae.SmootherConfig(smooth_coef=10.0),
        pretrain=sindae.PretrainConfig(reg_coef=1e-3),
        train=sindae.SimultaneousConfig(use_gbm=True, reg_coef=1e-3),
        solver_options=sindae.SolverConfig(tol=1e-6, max_iter=1000, hessian_approximation="limited-memory"),
    ).fit(problem)
    data = fit.trained_data
    fitted = [
        np.column_stack([np.interp(t, nodes, column) for column in states.T])
        for t, nodes, states in zip(times, data.sampling_times, data.obs, strict=True)
    ]
    return np.array(fitted), fit.termination


def fit_with_adm1opt(tables):
    """Return the same as `fit_with_sindae`. A fit that is not optimal raises an error."""
    starts = [dict(zip(STATES, start, strict=True)) for start in STARTS]
    batches = [ao.Batch(table, start, {"S_f": start["S"]}) for table, start in zip(tables, starts, strict=True)]
    return np.array([table[STATES] for table in EXAMPLE["MODEL"].fit(batches, NOISE).tables]), "optimal"


def main():
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    noise = list(NOISE.values())
    seconds = {}
    runs = [EXAMPLE["true_run"](start, np.linspace(0, 40, 31)) for start in STARTS]
    tables = [run + rng.normal(0, noise, run.shape) for run in runs]
    for name, fit in (("sindae", fit_with_sindae), ("adm1opt", fit_with_adm1opt)):
        started = sum(os.times()[:4])  # This is user and system time, of this process and its children.
        fitted, status = fit(tables)
        seconds[name] = sum(os.times()[:4]) - started
        misfit = np.sqrt(np.mean(((fitted - np.array(tables)) / noise) ** 2))
        print(f"{name}: {seconds[name]:.1f} CPU seconds, {status}, misfit {misfit:.2f} standard deviations", flush=True)
    print(f"ratio: {seconds['sindae'] / seconds['adm1opt']:.1f}")


if __name__ == "__main__":
    main()
