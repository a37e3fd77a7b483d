"""Creates and removes the DRA objects that pins need, so that admission has no side effects."""
