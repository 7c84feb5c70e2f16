"""The Sequence classes, and how they follow what Keras does with them."""
