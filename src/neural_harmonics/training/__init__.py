"""Options, the plan that they resolve to, and the training loop."""
