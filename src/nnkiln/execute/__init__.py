"""Build generated code, run it, and check and measure what it does."""
