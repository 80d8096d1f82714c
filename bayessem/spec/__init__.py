"""Statements to the parameter table, its implied moments and its priors."""
