"""The files that hold pairs, collections, judgments and runs."""
