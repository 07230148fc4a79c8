"""One module per import or export format."""
