"""Assemblers with named registers."""
