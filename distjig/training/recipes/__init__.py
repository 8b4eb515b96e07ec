"""One recipe for each model of `models.manifest`."""
