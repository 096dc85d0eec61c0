"""Estimators that are neural networks."""

from adm1opt.errors import require

require("torch", "a PINN or an observer", "torch")
