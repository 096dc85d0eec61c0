"""Twins: simulated runs of a plant whose truth is known, and the scoring of estimates against that truth.

`scenarios` draws how a digester is fed, `world` simulates it and its sensors, and `generate` is the public call.
"""
