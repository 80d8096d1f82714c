"""Normal variables in clusters, with random intercepts: their fast path, and their saturated model."""
