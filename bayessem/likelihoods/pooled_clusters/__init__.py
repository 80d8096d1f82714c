"""The fast path for classes of clusters in a linear normal model."""
