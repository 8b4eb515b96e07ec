"""Selection of the compatibility measure that suits a bag."""
