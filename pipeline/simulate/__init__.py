"""A simulated operating room: a script gives scene graphs, actors play them, the rig records them."""
