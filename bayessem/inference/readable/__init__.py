"""The plain PyMC model that `to_pymc()` returns. It is the reference against which the compact one is tested."""
