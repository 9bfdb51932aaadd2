"""Sound: what a model hears in a recording, and its features."""
