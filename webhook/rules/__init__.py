"""Each rule is a pure function from a case to its objections."""
