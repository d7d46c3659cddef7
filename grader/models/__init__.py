"""The world model, the policy and the value. To use a network of your own, subclass `Mechanism`."""

from grader.models.mechanisms.base import Mechanism

__all__ = ["Mechanism"]
