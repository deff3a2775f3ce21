"""Reads what a sweep left on disk: records, logs, statistics and reports."""
