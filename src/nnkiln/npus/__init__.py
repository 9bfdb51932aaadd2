"""One folder for each family of NPUs: its limits, compiler, kernel and simulator."""
