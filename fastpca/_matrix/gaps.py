from fastpca._backends.gaps import complete_rows, filled  # noqa: F401
