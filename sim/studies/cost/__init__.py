"""`sim.cost` and `sim cost`: what a program would take on a device. `models.cost` prices it."""
