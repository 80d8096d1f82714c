"""The search for a mixture's modes, from partitions of its units."""
