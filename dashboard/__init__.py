"""The read-only page and its JSON API."""
