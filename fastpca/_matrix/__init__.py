"""The standardised data as solvers see it, and the passes over it."""
