"""Retraining a ranker on a user's own judgments."""
