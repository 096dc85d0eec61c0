"""The baselines of `speed.py`: other people's solvers and estimators, given our equations."""

import time
import timeit
import warnings

import casadi as ca
import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

import adm1opt as ao
from adm1opt.adm1da.acid_base import Solution, net_charge
from adm1opt.adm1da.forms import KINETIC, to_coordinates
from adm1opt.dae.backends import casadi_ops
from adm1opt.dae.equations import NUMPY
from adm1opt.digester.model import build_model
from adm1opt.nlp.ipopt import read_profile

STATES = list(ao.STATES)


def kinetic_ode(v):
    """Evaluate the kinetic form in NumPy as plain ODEs, with the charge balance solved for pH in closed form."""
    neutral = np.sqrt(Solution.from_temperature(v["T"], None, NUMPY).Kw)
    H = neutral * np.exp(-np.arcsinh(net_charge(v) / (2 * neutral)))  # the quadratic's root, without cancellation
    return KINETIC.equations({**v, "pH": -np.log10(H)}, NUMPY)


def integrate_bdf(state, inputs, days):
    """Integrate `kinetic_ode` over one interval with SciPy's BDF and a vectorised difference Jacobian."""

    def derivatives(t, y):
        columns = y[:, 0].tolist() if y.shape[1] == 1 else y
        rates = kinetic_ode(inputs | dict(zip(STATES, columns, strict=True))).rates
        return np.array([rates[name] for name in STATES]).reshape(y.shape)

    return solve_ivp(derivatives, (0, days), state, "BDF", vectorized=True, rtol=1e-6, atol=1e-8).y[:, -1]


def simulate_with_scipy(plant, log, initial):
    """Simulate a log with SciPy's BDF, which is restarted at every row."""
    model = build_model(plant, KINETIC)
    path = [initial.to_numpy()]
    for flows, days in zip(log.feed.values.tolist(), np.diff(log.days), strict=False):
        path.append(integrate_bdf(path[-1], model.bind(dict(zip(plant.feeds, flows, strict=True)), {}), days))
    return pd.DataFrame(path, log.times, STATES)


def time_adm1_numba(hours):
    """Return the seconds that adm1-numba, once compiled, takes for its own ADM1 under a feed that changes hourly."""
    from adm1_numba import DEFAULT_F0, DEFAULT_U0, run_stage

    def run():
        state = DEFAULT_U0.copy()
        feed = DEFAULT_F0.copy()
        for factor in np.random.default_rng(0).normal(1, 0.05, hours):
            feed[23] = factor * DEFAULT_F0[23]  # the flow
            state = run_stage(state, 1.5 / 24, feed, tint=1 / 24)[0][-1]  # It stops at the last whole `tint`.

    return np.median(timeit.repeat(run, number=1, repeat=6)[1:])


def time_filterpy(fit, first, count):
    """Run filterpy's UKF for `count` steps from our belief at the row `first`. Return its seconds a step and last mean.

    It has our coordinates, noise and sensors. Only the integration of the sigma points is left to SciPy.
    """
    from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter

    problem = fit.problem
    model = problem.model
    size = len(model.point_names)
    state_columns = [model.integrator.output_names.index(name) for name in STATES]

    def evaluate(point):
        y, parameters = model.decode(point[None], flows[None])
        return model.integrator.outputs(y, model.inputs(flows[None], parameters)), parameters

    def advance(point, days):
        outputs, parameters = evaluate(point)
        inputs = dict(zip(model.dae.inputs, model.inputs(flows[None], parameters)[0].tolist(), strict=True))
        end = integrate_bdf(outputs[0, state_columns], inputs, days)
        state = to_coordinates(dict(zip(STATES, end, strict=True)), inputs["kappa"])
        return model.encode(np.array([[state.get(name, 7.0) for name in model.dae.variables]]), parameters)[0]

    points = MerweScaledSigmaPoints(size, alpha=np.sqrt(3 / size), beta=2, kappa=0)
    peer = UnscentedKalmanFilter(
        size, len(model.instruments), 1 / 24, lambda x: model.read(*evaluate(x))[0], advance, points
    )
    peer.x = fit.trajectory.points[first + 1]
    peer.P = fit.uncertainty.points[first + 1] + 1e-14 * np.eye(size)
    peer.Q = np.diag(model.process_noise_std**2 / 24 + 1e-14)
    started = time.perf_counter()
    for row in range(first, first + count):
        flows = problem.steps.values[row + 1]
        due = problem.used[problem.used.end == problem.times[row + 1]]
        peer.predict()
        peer.update(due.value, np.diag(model.instrument_std(due.sensor, due.value) ** 2))
    return (time.perf_counter() - started) / count, peer.x


def time_do_mpc(fit, first, count, horizon=24):
    """Run do-mpc's MHE for `count` steps from our belief at the row `first`.

    It has our logarithms, noise, Radau points and IPOPT options, and is warm-started. Its elements are the samples.
    Its window is filled before steps are timed. It takes the feed as exact and the kinetics as constant in a window.

    Returns:
        The seconds, iterations and success of each step, and the outputs after the last.
    """
    with warnings.catch_warnings(action="ignore"):
        import do_mpc

    problem = fit.problem
    ours = problem.model
    dae = ours.dae
    size = len(dae.states)
    positive = [name in dae.positive for name in dae.variables]
    model = do_mpc.model.Model("continuous", "SX")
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
    options = {key: value for key, value in read_profile("shifted").items() if key != "constr_mult_init_max"}
    options |= {"warm_start_init_point": "yes", "print_level": 0, "sb": "yes"}
    mhe.set_param(n_horizon=horizon, t_step=1 / 24, collocation_deg=2, meas_from_data=True)
    mhe.settings.nlpsol_opts = {"print_time": False} | {f"ipopt.{key}": value for key, value in options.items()}
    process_std = ours.process_noise_std[:size]
    variances = np.diag(fit.uncertainty.points[first + 1]) + 1e-8
    weights = (
        1 / variances[:size],
        np.ones(len(noise)),
        1 / variances[size:],
        1 / (24 * process_std[process_std > 0] ** 2),
    )
    mhe.set_default_objective(*map(np.diag, weights))
    template = mhe.get_tvp_template()
    row = first

    def get_flows(_):
        for k in range(horizon):
            template["_tvp", k, "flows"] = problem.steps.values[max(row + 1 - horizon + k, first)]
        return template

    mhe.set_tvp_fun(get_flows)
    mhe.setup()
    y, kinetics = ours.decode(fit.trajectory.points[None, first + 1], problem.steps.values[None, first])
    start = np.log(y[0], out=y[0].copy(), where=positive)
    mhe.x0 = start[:size]
    mhe.z0 = start[size:]
    mhe.p_est0 = np.log(kinetics[0])
    mhe.set_initial_guess()
    steps = []
    for row in range(first + 1, first + 1 + horizon + count):
        started = time.perf_counter()
        mhe.make_step((table[row] / noise)[:, None])
        steps.append((time.perf_counter() - started, mhe.solver_stats["iter_count"], mhe.solver_stats["success"]))
    y = np.append(mhe.x0.cat.full(), mhe.z0.cat.full())
    np.exp(y, out=y, where=positive)
    last = ours.integrator.outputs(
        y[None], ours.inputs(problem.steps.values[None, row], np.exp(mhe.p_est0.cat.full().T))
    )
    return np.array(steps[horizon:]), pd.Series(last[0], ours.integrator.output_names)
