"""From directories, tables and live sites to an index on disk."""
