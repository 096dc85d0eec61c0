"""From a log to the most profitable feed mix with FOS/TAC under a limit: by a network, and by the equations."""

import time

import pandas as pd
import pyomo.environ as pyo

import adm1opt as ao

DAYS = 14
LIMIT = 0.3  # of FOS/TAC
METHANE = 0.9  # € for each m³
COST = {"maize": 35, "manure": 4, "litter": 15, "slurry": 2}  # € for each tonne


def by_network(m, net, limit):
    m.digester = net.block(m.feed, t=DAYS)
    m.safe = pyo.Constraint(expr=m.digester.output["FOS_TAC_max"] <= limit)


def by_equations(m, now, limit):
    m.digester = now.block(m.feed, t=DAYS)
    path = m.digester.dae
    m.safe = pyo.Constraint(list(path.t)[1:], rule=lambda m, t: path.output["FOS_TAC", t] <= limit)


def plan(now, add_digester, model, limit):
    """Return the best feeds from half to twice the present ones, and what the simulator makes of them."""
    started = time.perf_counter()
    m = pyo.ConcreteModel()
    m.feed = pyo.Var(list(COST), bounds=lambda m, name: (now.feed[name] / 2, 2 * now.feed[name]))
    add_digester(m, model, limit)
    m.cost = pyo.Expression(expr=sum(price * m.feed[name] for name, price in COST.items()))
    m.profit = pyo.Objective(expr=METHANE * m.digester.output["Q_ch4_mean"] - m.cost, sense=pyo.maximize)
    built = time.perf_counter()
    pyo.assert_optimal_termination(pyo.SolverFactory("adm1opt.ipopt").solve(m))
    seconds = {"build s": built - started, "solve s": time.perf_counter() - built}

    last = ao.resimulate(m.digester).table.iloc[-1]
    earned = {"€/d": METHANE * last["Q_ch4_mean"] - m.cost(), "highest FOS/TAC": last["FOS_TAC_max"]}
    return m.feed.extract_values() | earned | seconds


if __name__ == "__main__":
    twin = ao.twin(ao.example_plant().updated(sensors={"VFA": {}, "TAC": {}}), "stable_low", seed=3, days=10)
    now = ao.Snapshot.of(ao.Collocation().estimate(twin.plant, twin.log))
    net = ao.Surrogate.train(now, DAYS)
    plans = {"network": plan(now, by_network, net, LIMIT), "equations": plan(now, by_equations, now, LIMIT)}
    print(pd.DataFrame({"present": now.feed} | plans).to_string(float_format="%.3f", na_rep=""))
