"""Local and remote paths, output directories, and file formats."""
