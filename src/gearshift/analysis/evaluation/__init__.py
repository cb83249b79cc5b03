"""Score routing policies on recorded outcomes."""
