"""Reading and validating pins, and aligning a layout to them."""
