"""Array types, side geometry, layouts, errors and progress reporting, for all other packages."""
