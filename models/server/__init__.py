"""The database server around a design: its clients, their transactions and their meter."""
