"""Reconciliation: decide, without any truth, whether to believe some estimates, and fuse those that pass.

`reconcile` runs these steps in turn:

- `diagnosis` tests the log against the model, by the upsets that a bank of filters finds in it.
- `checks` and `physics` test each method against the readings and the plant's equations.
- `comparison` measures the methods against each other.
- `verdict` turns those figures into findings, and `fusion` joins the methods that are not to blame.
- `result` and `page` hold and write the outcome.
"""
