"""The bind call, and what keeps two extenders from giving one GPU to two pods."""
