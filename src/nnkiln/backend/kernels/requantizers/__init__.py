"""Cheap requantizers, each proved equal to the reference."""
