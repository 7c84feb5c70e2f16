"""One module for each library, in its best ordinary setup. Each is imported only in its own process."""
