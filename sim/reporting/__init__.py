"""Results as tables, charts and HTML, for any study."""
