"""From a model's log-posterior to its draws. docs/internals.md follows a fit through these modules.

Throughout, `values` are parameters as the table states them, a `point` is in the unconstrained coordinates of a
`Parameterization`, and `z` is a point after whitening.
"""
