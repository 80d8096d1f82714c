"""The one description of a model: its parameter table, with its blocks, outcomes and options."""
