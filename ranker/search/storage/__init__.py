"""An index on disk: its manifest, its stored pages and its postings."""
