"""From a frozen plan to recorded trials."""
