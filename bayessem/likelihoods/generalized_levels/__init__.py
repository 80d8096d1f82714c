"""The fast path for outcomes of any family at two levels."""
