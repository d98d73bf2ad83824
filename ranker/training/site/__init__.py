"""Adapting the ranker to an indexed site: from its links and headings, clicks, or judgments."""
