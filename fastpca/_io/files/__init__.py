"""A reader for each format of file."""

PASSED_OVER = "Files passed over"
