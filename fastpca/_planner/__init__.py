"""Every automatic choice: solver, precision, backend and block size."""
