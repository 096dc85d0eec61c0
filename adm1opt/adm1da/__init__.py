"""The equations of ADM1da, as plain arithmetic that every back end can evaluate.

ADM1da (Schlattmann 2011) adapts ADM1 (Batstone et al. 2002, Anaerobic Digestion Model No. 1) to agricultural
substrates. Its figures here are those of the simulator PyADM1ODE. `species` names the states; `processes`, `acid_base`
and `gas` give the rates; `balances` adds them up; and `forms` assembles the DAEs.

Time is in days, organic matter in kg COD/m³, inorganic species in kmol/m³ and pressure in bar. The modules share these
symbols:

- `c`: the states by name.
- `k`: the parameters at the tank's temperature, by name.
- `v`: a form's variables and inputs by name.
- `T`: the temperature in kelvin.
- `H`: the concentration of hydrogen ions.
- `kappa`: 0 in the convention "conservative", and 1 in "pyadm1ode", which reproduces that simulator.
"""
