"""Predicts each row of a CSV table, and compares it with the row's measurement."""
