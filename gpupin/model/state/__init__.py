"""The ledger, and the state of each node that it works out from what it is told."""
