"""The plain values that travel between the layers, and the rules that build them."""
