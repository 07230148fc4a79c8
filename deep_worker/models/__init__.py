"""The models that a provider offers. Every call blocks, so the daemon makes it in a thread."""

from deep_worker.models.listing import Listing, list_models
from deep_worker.models.server import KeyRejected, NoAnswer, verify_key
from deep_worker.models.sources import LISTED, Model

__all__ = ["LISTED", "KeyRejected", "Listing", "Model", "NoAnswer", "list_models", "verify_key"]
