"""The admission webhook: `rules` object to a pod, `edits` change it, `decide` runs both."""
