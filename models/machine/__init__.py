"""The simulated host: its cores, locks and clocks, and what a process can do on it."""
