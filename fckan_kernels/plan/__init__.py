"""The plan of a module: lowering it to steps, caching those, and choosing what runs them."""
