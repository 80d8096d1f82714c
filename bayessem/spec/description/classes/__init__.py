"""Class variables, their joint distribution and their shares. The table is made of these."""
