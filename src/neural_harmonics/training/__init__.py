"""Training an encoder. `setup` prepares a run, and `trainer` takes it through its stages."""
