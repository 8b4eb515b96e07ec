"""The training of all models. This is the only package that imports PyTorch."""
