"""The stages, in the order of the data: sources, prepare, cache, train, predict, report."""
