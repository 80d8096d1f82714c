"""What data determine of a model with latent classes: by the mixture rule, or else by the response patterns."""
