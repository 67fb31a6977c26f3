"""Fits the model to measured runs of PostgreSQL, and predicts the others."""
