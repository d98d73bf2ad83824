"""Whole files at a time, on threads or a cluster: tables of pairs, and collections."""
