"""A certificate authority, serving certificates, and their rotation."""
