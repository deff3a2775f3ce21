"""Composes configurations, plans a sweep and runs its trials."""
