"""Expressions: how they are held, parsed, evaluated and printed."""
