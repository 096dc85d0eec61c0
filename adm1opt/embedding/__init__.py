"""The digester's equations as parts of users' own models: Pyomo blocks, and IDAES unit models."""
