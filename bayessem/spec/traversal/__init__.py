"""What a table implies, in any arithmetic: its variables in causal order, and their moments."""
