"""What all estimators share: the problem, the prior, Gaussian smoothing and the result."""
