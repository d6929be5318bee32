"""Displays in the style of scikit-learn. They need matplotlib, which the `plot` extra installs."""

from skmanifoldot.plotting._delays import DelaySelectionDisplay
from skmanifoldot.plotting._diffusion import BandwidthDisplay, SpectrumDisplay
from skmanifoldot.plotting._embedding import EmbeddingDisplay
from skmanifoldot.plotting._translation import TranslationDisplay
from skmanifoldot.plotting._transport import TransportDisplay

__all__ = [
    "BandwidthDisplay",
    "DelaySelectionDisplay",
    "EmbeddingDisplay",
    "SpectrumDisplay",
    "TranslationDisplay",
    "TransportDisplay",
]
