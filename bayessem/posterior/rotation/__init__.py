"""Rotates every draw of exploratory factors."""
