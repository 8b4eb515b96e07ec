"""The models: their manifest, registry, weight files, layers and forward passes."""
