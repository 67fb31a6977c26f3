"""The settings of a simulation, with their defaults, units and origins."""
