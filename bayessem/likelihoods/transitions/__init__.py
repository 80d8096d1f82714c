"""The fast path for class variables that form one chain, in wide or in long format."""
