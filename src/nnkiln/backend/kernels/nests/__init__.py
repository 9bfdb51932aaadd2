"""The loop nests that the instruction sets share."""
