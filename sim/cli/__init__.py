"""The commands. Each imports heavy libraries only inside its function, so `--help` is quick."""
