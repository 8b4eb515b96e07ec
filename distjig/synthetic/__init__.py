"""Generated images and bags, and simulated degradations."""
