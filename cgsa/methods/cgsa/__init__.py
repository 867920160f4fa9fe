"""CGSA: source-free adaptation by a mean teacher, slots and prototype contrast."""
