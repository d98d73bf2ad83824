"""Candidate retrieval from a collection of pages."""
