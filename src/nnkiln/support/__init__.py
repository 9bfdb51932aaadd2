"""Errors, options, files, names, sizes and progress."""
