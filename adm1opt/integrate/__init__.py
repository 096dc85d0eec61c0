"""A compiled, batched integrator for any semi-explicit DAE of index 1.

`integrator` controls the steps of `rosenbrock`. `kernel` turns them into machine code, which `simd` vectorises and
`build_cache` compiles and keeps.
"""
