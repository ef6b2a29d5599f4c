"""The HTML report, and the parts of it that the viewer draws too."""
