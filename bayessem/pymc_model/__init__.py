"""The PyMC model that `to_pymc()` returns. `definition.py` puts it together.

`parameters.py` adds the priors. `levels.py` adds the variables from the description, with PyMC's own distributions, and
the tests hold every kernel equal to that. `marginal.py` serves weights and classes.
"""
