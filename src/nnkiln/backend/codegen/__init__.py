"""From a plan to C files."""
