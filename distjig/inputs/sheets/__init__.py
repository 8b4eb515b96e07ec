"""Grid detection in shuffled sheets, and cutting them into pieces."""
