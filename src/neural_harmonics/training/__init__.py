"""Training an encoder. `trainer.Trainer` tells the whole story, and calls on the other modules."""
