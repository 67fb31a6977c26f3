"""`sim observe`: watches a running PostgreSQL, and writes a config that is fitted to it."""
