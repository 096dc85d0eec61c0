"""Estimators that are neural networks."""

from importlib.util import find_spec

from adm1opt.errors import MissingExtra

if find_spec("torch") is None:
    raise MissingExtra('the PINN and the observer need torch; install it with: pip install "adm1opt[torch]"')
