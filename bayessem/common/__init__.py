"""What every package may use: array types, errors, the thresholds of convergence and progress bars."""
