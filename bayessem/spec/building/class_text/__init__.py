"""What a text says of its class variables, read before any block is built."""
