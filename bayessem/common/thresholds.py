"""What a converged fit must meet, in every parameter that varies."""

MIN_ESS = 400
MAX_R_HAT = 1.01
MAX_DIVERGENT = 0.005  # of the draws
