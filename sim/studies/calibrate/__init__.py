"""`sim calibrate`: measures this machine, and writes it as a config. The timing is in Rust."""
