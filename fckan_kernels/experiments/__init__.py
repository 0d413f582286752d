"""Image data, recipes, and the paper's runs, tables and figures."""
