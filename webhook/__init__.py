"""The admission webhook: `rules` refuse a pod or warn, `edits` change it, `decide` runs both."""
