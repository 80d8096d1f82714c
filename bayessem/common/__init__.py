"""What every package may use: array types, errors and progress bars."""
