"""Who is charged for which GPU, and what is wasted."""
