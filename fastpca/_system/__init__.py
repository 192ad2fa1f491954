"""What the machine and its user offer: memory, cores, a terminal, files and extras."""
