"""Other people's solvers and estimators, given our equations."""

import time
import timeit
import warnings

import casadi as ca
import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import adm1opt as ao
from adm1opt.adm1da.forms import KINETIC, coordinates_of, kinetic_ode
from adm1opt.dae.backends import casadi_ops
from adm1opt.digester.model import build_model
from adm1opt.nlp.ipopt import profile

STATES = list(ao.STATES)


def bdf(state, inputs, days):
    """The NumPy kinetic form over one interval, with a vectorised difference Jacobian."""

    def right(t, y):
        columns = y[:, 0].tolist() if y.shape[1] == 1 else y
        rates = kinetic_ode(inputs | dict(zip(STATES, columns, strict=True))).rates
        return np.array([rates[name] for name in STATES]).reshape(y.shape)

    return solve_ivp(right, (0, days), state, "BDF", vectorized=True, rtol=1e-6, atol=1e-8).y[:, -1]


def scipy_bdf(plant, log, initial):
    """Restarted at every row."""
    model, path = build_model(plant, KINETIC), [initial.to_numpy()]
    for flows, days in zip(log.feed.values.tolist(), np.diff(log.days), strict=False):
        path.append(bdf(path[-1], model.bind(dict(zip(plant.feeds, flows, strict=True)), {}), days))
    return pd.DataFrame(path, log.times, STATES)


def adm1_numba_hours(count):
    """The seconds for that many restarts, once compiled, of its own model: the original ADM1, under a noisy feed."""
    from adm1_numba import DEFAULT_F0, DEFAULT_U0, run_stage

    def run():
        state, feed, rng = DEFAULT_U0.copy(), DEFAULT_F0.copy(), np.random.default_rng(0)
        for factor in rng.normal(1, 0.05, count):
            feed[23] = factor * DEFAULT_F0[23]  # the flow
            state = run_stage(state, 1.5 / 24, feed, tint=1 / 24)[0][-1]  # it stops at the last whole `tint`

    return np.median(timeit.repeat(run, number=1, repeat=6)[1:])


def filterpy_steps(fit, first, count):
    """The seconds that a step of filterpy's UKF takes, and its last belief, from ours at the row `first`.

    It has our coordinates, noise and sensors. Only the sigma points' hour is left to SciPy.
    """
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    problem, model = fit.problem, fit.problem.model
    size, places = len(model.point_names), [model.integrator.output_names.index(name) for name in STATES]

    def outputs(point):
        y, parameters = model.decode(point[None], flows[None])
        return model.integrator.outputs(y, model.inputs(flows[None], parameters)), parameters

    def advance(point, days):
        shown, parameters = outputs(point)
        inputs = dict(zip(model.dae.inputs, model.inputs(flows[None], parameters)[0].tolist(), strict=True))
        state = coordinates_of(dict(zip(STATES, bdf(shown[0, places], inputs, days), strict=True)), inputs["kappa"])
        return model.encode(np.array([[state.get(name, 7.0) for name in model.dae.variables]]), parameters)[0]

    points = MerweScaledSigmaPoints(size, alpha=np.sqrt(3 / size), beta=2, kappa=0)
    peer = UnscentedKalmanFilter(
        size, len(model.instruments), 1 / 24, lambda x: model.read(*outputs(x))[0], advance, points
    )
    peer.x, peer.P = fit.trajectory.points[first + 1], fit.uncertainty.points[first + 1] + 1e-14 * np.eye(size)
    peer.Q, started = np.diag(model.process_noise_std**2 / 24 + 1e-14), time.perf_counter()
    for row in range(first, first + count):
        flows, due = problem.steps.values[row + 1], problem.used[problem.used.end == problem.times[row + 1]]
        peer.predict()
        peer.update(due.value, np.diag(model.instrument_std(due.sensor, due.value) ** 2))
    return (time.perf_counter() - started) / count, peer.x


def do_mpc_steps(fit, first, count, horizon=24):
    """Each step's (seconds, iterations, success) in do-mpc's MHE and its last outputs, from ours at row `first`.

    It has our logarithms, noise, Radau points and IPOPT options, and is warm-started. Its elements are the samples.
    Its window is filled before steps are timed. It takes the feed as exact and the kinetics as constant in a window.
    """
    with warnings.catch_warnings(action="ignore"):
        import do_mpc

    problem, ours = fit.problem, fit.problem.model
    dae, size, model = ours.dae, len(ours.dae.states), do_mpc.model.Model("continuous", "SX")
    v = {name: model.set_variable("_x" if name in dae.states else "_z", name) for name in dae.variables}
    theta = model.set_variable("_p", "theta", len(ours.parameters))
    flows = model.set_variable("_tvp", "flows", len(ours.controls))
    values = {name: ca.exp(x) if name in dae.positive else x for name, x in v.items()}
    parameters = dict(zip(ours.parameter_names, ca.vertsplit(ca.exp(theta)), strict=True))
    inputs = ours.bind(dict(zip(ours.controls, ca.vertsplit(flows), strict=True)), parameters)
    rates, residuals, outputs = dae.equations(inputs | values, casadi_ops())
    for name in dae.states:
        model.set_rhs(name, rates[name] / (values[name] if name in dae.positive else 1), bool(ours.noise[name]))
    for name, residual in residuals.items():
        model.set_alg(name, residual)
    table = np.array([problem.used.value[problem.used.sensor == j] for j in range(len(ours.instruments))]).T
    noise = ours.instrument_std(np.arange(table.shape[1]), table[first])
    for sensor, std in zip(ours.instruments, noise, strict=True):
        model.set_meas(sensor.name, sensor.read(outputs, parameters) / std)
    model.setup()

    mhe = do_mpc.estimator.MHE(model, ["theta"])
    options = {key: value for key, value in profile("shifted").items() if key != "constr_mult_init_max"}
    options |= {"warm_start_init_point": "yes", "print_level": 0, "sb": "yes"}
    mhe.set_param(n_horizon=horizon, t_step=1 / 24, collocation_deg=2, meas_from_data=True)
    mhe.settings.nlpsol_opts = {"print_time": False} | {f"ipopt.{key}": value for key, value in options.items()}
    walks, spread = ours.process_noise_std[:size], np.diag(fit.uncertainty.points[first + 1]) + 1e-8
    weights = 1 / spread[:size], np.ones(len(noise)), 1 / spread[size:], 1 / (24 * walks[walks > 0] ** 2)
    mhe.set_default_objective(*map(np.diag, weights))
    template, row = mhe.get_tvp_template(), first

    def feeding(_):
        for k in range(horizon):
            template["_tvp", k, "flows"] = problem.steps.values[max(row + 1 - horizon + k, first)]
        return template

    mhe.set_tvp_fun(feeding)
    mhe.setup()
    y, kinetics = ours.decode(fit.trajectory.points[None, first + 1], problem.steps.values[None, first])
    start = np.log(y[0], out=y[0].copy(), where=[name in dae.positive for name in dae.variables])
    mhe.x0, mhe.z0, mhe.p_est0 = start[:size], start[size:], np.log(kinetics[0])
    mhe.set_initial_guess()
    steps = []
    for row in range(first + 1, first + 1 + horizon + count):
        started = time.perf_counter()
        mhe.make_step((table[row] / noise)[:, None])
        steps.append((time.perf_counter() - started, mhe.solver_stats["iter_count"], mhe.solver_stats["success"]))
    y = np.append(mhe.x0.cat.full(), mhe.z0.cat.full())
    np.exp(y, out=y, where=[name in dae.positive for name in dae.variables])
    last = ours.integrator.outputs(
        y[None], ours.inputs(problem.steps.values[None, row], np.exp(mhe.p_est0.cat.full().T))
    )
    return np.array(steps[horizon:]), pd.Series(last[0], ours.integrator.output_names)
