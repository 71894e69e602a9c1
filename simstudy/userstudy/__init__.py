"""Loading a user's study, and noticing edits to it."""
