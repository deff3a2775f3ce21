"""From typed configs to the frozen plan of a sweep."""
