"""Each edit brings one aspect of `case.manifest` to what it should be, and so is idempotent."""
