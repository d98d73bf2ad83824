"""The ranker behind the rerank APIs that search tools already call. Needs the `serve` extra."""
