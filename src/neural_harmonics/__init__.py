"""Self-supervised image encoders, by Laplacian spectral embedding.

The public names are listed in `__init__.pyi`. Every other module is private.
"""

import lazy_loader

__version__ = "0.1.0"

# Each name is imported on first use, because torch takes seconds to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
