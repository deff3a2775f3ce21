"""The language model, data, optimizer and training loop that `hyena` and `gpt` share."""
