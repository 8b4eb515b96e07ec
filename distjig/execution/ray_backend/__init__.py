"""The Ray engine. This is the only package that imports Ray."""
