"""Studies: paired Monte Carlo experiments, in which every estimator is run on the same twins.

A study file (`settings`) becomes a `design`, with a `setup` and `candidates` at each point of its sweep. `running`
gives `workers` one of the `jobs` for each point, candidate and seed. `result`, `wins` and `page` sum up.
"""
