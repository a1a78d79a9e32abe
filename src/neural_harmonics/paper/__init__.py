"""The paper's experiments and its bound: `reproduce`, `plan`, and what only they need."""
