"""The report as an HTML page. `render` is the way in."""
