"""From a query to ordered hits: terms, candidates, site signals, logits, passages."""
