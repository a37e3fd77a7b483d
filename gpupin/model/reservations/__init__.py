"""The rules of GPUReservations: when each is in force, which devices it gets, what is refused."""
