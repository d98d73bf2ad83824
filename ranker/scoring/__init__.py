"""From signals to the probability of relevance."""
