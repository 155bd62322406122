"""Adversarial risk, split into its normal and in-manifold parts. See docs/manifold.md."""

from empirical._manifold.autoencoder import Autoencoder
from empirical._manifold.confined import confined_hitting_probability
from empirical._manifold.learning import train_autoencoder
from empirical._manifold.result import ManifoldRisks
from empirical._manifold.risks import manifold_risks
from empirical._manifold.store import load_manifold_run
from empirical._manifold.synthetic import synthetic_set
from empirical._manifold.training import train_against

__all__ = [
    "Autoencoder",
    "ManifoldRisks",
    "confined_hitting_probability",
    "load_manifold_run",
    "manifold_risks",
    "synthetic_set",
    "train_against",
    "train_autoencoder",
]
