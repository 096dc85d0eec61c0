"""Add what you know to the Pyomo model: here, that a test strip never showed more than a given acetate level."""

import pyomo.environ as pyo

import adm1opt as ao

twin = ao.twin(ao.example_plant(), mode="low_high", seed=1, days=5)
built = ao.Collocation().build(twin.plant, twin.log)
free = built.solve()

m, limit = built.pyomo, 0.8 * free["acetate"].max()
m.strip = pyo.Constraint(m.t, rule=lambda m, t: m.output["acetate", t] <= limit)
held = built.solve()
print(
    f"highest acetate: {free['acetate'].max():.3f} kg/m³ free, {held['acetate'].max():.3f} under a limit of {limit:.3f}"
)
