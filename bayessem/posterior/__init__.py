"""Draws to summaries and findings. Everything here returns data."""
