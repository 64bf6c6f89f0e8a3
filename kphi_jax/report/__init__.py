"""Text and HTML tables, and plots, from plain arrays."""
