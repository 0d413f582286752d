"""A module's tensors: reading, loading and resizing them, and keeping their precision."""
