"""ASTRA-sim as a second backend: it times the collectives, from Chakra traces."""
