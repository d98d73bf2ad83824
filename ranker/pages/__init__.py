"""From a document's bytes to a `Page`."""
