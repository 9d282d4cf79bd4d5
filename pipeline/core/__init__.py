"""What every stage shares: errors, files, settings, the manifest, graphs, cameras, time and hardware."""
