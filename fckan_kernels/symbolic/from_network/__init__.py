"""Reading a formula off a trained network, for `formula`."""
