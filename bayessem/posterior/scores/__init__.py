"""Factor scores, plausible values and the clusters' effects."""
