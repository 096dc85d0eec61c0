"""A plant, and the preparation of its log for an estimator."""
