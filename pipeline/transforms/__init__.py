"""Pure functions from raw photos, clouds and outlines to what a network reads. `prepare` and streaming share them."""
