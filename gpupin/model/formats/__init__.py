"""What is stored or parsed: keys, UUIDs, quantities, and the contents of annotations."""
