"""The training library: small neural networks in NumPy.

The names in `__init__.pyi` load on first use, so running a model imports no training code.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
