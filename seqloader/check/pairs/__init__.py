"""Wrong pairs of any kind, judged by what the set itself shows a right pair to be. `find` is the way in."""
