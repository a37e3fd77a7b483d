"""The rules, with no I/O and no clock. Start at `allocate`, then read `state`."""
