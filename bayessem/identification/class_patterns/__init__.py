"""Random linear functions of the probabilities of a mixture's response patterns."""
