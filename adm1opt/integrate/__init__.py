"""A compiled, batched integrator for any DAE. This package knows nothing of digesters."""
