"""Estimate a simulated plant from its noisy log, and see how close that comes."""

import adm1opt as ao

twin = ao.twin(ao.example_plant(), mode="low_high", seed=1, days=10)
fit = ao.Collocation().estimate(twin.plant, twin.log)

print(fit.table[["FOS_TAC", "FOS_TAC_std", "S_ac", "S_ac_std"]].resample("2D").first())
print(fit.parameters.query("informed").join(twin.kinetics))
print(ao.score([(fit.table, twin.truth)]))
fit.plot(truth=twin.truth).savefig("twin.png")
