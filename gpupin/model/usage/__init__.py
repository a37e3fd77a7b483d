"""Who is billed for which GPU, and what is wasted."""
