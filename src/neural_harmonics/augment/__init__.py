"""Random views of a batch, made on the device with parameters drawn per image."""

import lazy_loader

# The presets are of use without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
