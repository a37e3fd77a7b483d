"""Each rule is a pure function from an admission to its objections."""
