"""Everything to measure on a GPU. asv imports each module, so none imports CuPy at its top."""
