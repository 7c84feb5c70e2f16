"""The Sequence classes, who is reading them, and their callback."""
