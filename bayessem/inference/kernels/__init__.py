"""The compiled code. It holds nothing of any one model, so it compiles once and is cached on disk."""
