"""One module for each on-disk layout, with `recognise(root)` and `read(root, manifest, problems)`."""
