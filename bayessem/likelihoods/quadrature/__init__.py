"""Numerical integration over latent values: the rules, their choice by measured error, and a fit's record of both."""
