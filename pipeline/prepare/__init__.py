"""The work that is done once: frames, clouds, projections, targets, text and frozen features."""
