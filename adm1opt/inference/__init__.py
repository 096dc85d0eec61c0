"""Estimation problems, filters, smoothers and their results, for any DAE. This package knows nothing of digesters."""
