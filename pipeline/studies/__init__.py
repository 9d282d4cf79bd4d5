"""Tables over many runs: `ablate` and `compare`."""
