"""`distjig.solve_each`: solving many inputs in one batch, each as a separate bag."""
