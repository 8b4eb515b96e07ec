"""One reader for each kind of input. All return a `Bag` with a frozen `InputProfile`."""
