"""Short runs of a design that note all that it stores, flushes and promises, for a crash check."""
