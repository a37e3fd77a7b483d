"""The pure core: devices, demands and the ledger. No I/O; time is an argument."""
