"""What the commands print once they have their answer."""
