"""Data to text, pages and plots. Nothing here computes a result."""
