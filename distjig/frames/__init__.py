"""The selection of a frame for each source."""
