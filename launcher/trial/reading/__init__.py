"""Follows the files that a running trainer writes."""
