"""Whole-record estimation with a Pyomo.DAE model that IPOPT solves."""
