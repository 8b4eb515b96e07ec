"""The execution interface with its thread and Ray engines, and resource limits."""
