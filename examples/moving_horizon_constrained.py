"""Tell moving-horizon estimation what the log does not: here, that test strips never show much acetate."""

import pyomo.environ as pyo

import adm1opt as ao

twin = ao.twin(ao.example_plant(), "stable_low", seed=2, days=1.5, step="3h")
limit = 0.4  # kg/m³


def strips(m):
    m.strip = pyo.Constraint(m.t, rule=lambda m, t: m.output["acetate", t] <= limit)


free = ao.MHE().estimate(twin.plant, twin.log)
held = ao.MHE(constraints=strips).estimate(twin.plant, twin.log)

errors = [ao.score([(fit.table, twin.truth)])["fos_tac_rmse"] for fit in (free, held)]
print(f"highest acetate: {free['acetate'].max():.2f} kg/m³ free, {held['acetate'].max():.2f} under the constraint")
print("FOS/TAC is off by {:.3f} free, and by {:.3f} under the constraint".format(*errors))
