"""Statements and options to the parameter table, with lavaan's defaults."""
