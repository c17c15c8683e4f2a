"""What the methods that translate have in common."""
