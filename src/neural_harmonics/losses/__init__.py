"""Self-supervised losses.

Each takes `views` of shape (a, B, d), which holds d outputs for each of a views of B images, and
returns a scalar tensor. Settings are keywords.
"""

from neural_harmonics.losses.barlow_twins import barlow_twins
from neural_harmonics.losses.dcl import dcl, dclw
from neural_harmonics.losses.rqmin import rqmin
from neural_harmonics.losses.simclr import simclr
from neural_harmonics.losses.simsiam import simsiam
from neural_harmonics.losses.spectral_contrastive import spectral_contrastive
from neural_harmonics.losses.vicreg import vicreg
from neural_harmonics.losses.wmse import wmse

__all__ = [
    "barlow_twins",
    "dcl",
    "dclw",
    "rqmin",
    "simclr",
    "simsiam",
    "spectral_contrastive",
    "vicreg",
    "wmse",
]
