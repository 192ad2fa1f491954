"""Containers in memory, one in each file. `recognise` tells which one a caller passed."""
