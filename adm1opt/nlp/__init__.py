"""Nonlinear programs: a DAE as Pyomo components, and IPOPT for any Pyomo model.

`tape` and `program` turn a Pyomo model into CasADi functions, `ipopt` solves them, and `factory` offers that as a Pyomo
solver. IPOPT is the interior-point method of Wächter and Biegler (2006), Mathematical Programming 106, 25–57.
"""
