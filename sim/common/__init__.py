"""What every command shares. It loads neither SimPy nor pandas, so `crashsim` may import it."""
