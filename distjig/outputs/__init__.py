"""The `Solution`, its tables and its images."""
