"""Tells a user, or another machine, how trials are getting on."""
