"""The fast path for one normal outcome with two crossed random intercepts."""
