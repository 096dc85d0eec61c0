"""What causal estimators share: a run that takes one sample at a time, and can be saved and resumed."""
