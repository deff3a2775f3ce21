"""What every layer shares: errors, typed input, atomic files and the trial protocol."""
