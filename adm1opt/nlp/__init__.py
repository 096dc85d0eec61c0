"""Solve Pyomo models with IPOPT."""
