"""`check`: the search of a Python program's crash states, and its reports."""
