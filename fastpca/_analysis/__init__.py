"""Work that is built on a model: clusters, the report, and the race of `fastpca bench`."""
