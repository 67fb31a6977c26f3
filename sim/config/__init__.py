"""From flags and config files to the points to simulate."""
