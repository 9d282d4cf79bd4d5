"""The Zarr cache: immutable blocks of scans, and an index that says which blocks belong to it."""
