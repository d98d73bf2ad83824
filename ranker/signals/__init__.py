"""The features of a query/page pair."""
