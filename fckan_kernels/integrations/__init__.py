"""What other libraries need of our modules and operators. None of those libraries is imported."""
