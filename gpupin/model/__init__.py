"""The rules, with no I/O and no clock. Start at `allocate`, then `node_state` and `ledger`."""
