"""The fast path for normal variables in clusters, with random slopes, three levels or missing values."""
