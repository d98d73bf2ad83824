"""Rank web pages for a query, and search a whole site.

The names in `__init__.pyi` load on first use, so a command imports only what it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
