"""A run's record and weights, the weights that it starts from, and the network that they make."""
