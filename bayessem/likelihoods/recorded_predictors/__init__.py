"""The fast path for classes whose predictors are recorded in most cases, and have a model for the others."""
