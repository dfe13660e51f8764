"""A message broker for tests, with a clock that skips and faults on request."""

from ._broker import Definitions, Settings, TestBroker
from ._error import TestError
from ._published import PublishedMessage, PublishOutcome

__all__ = ["Definitions", "PublishOutcome", "PublishedMessage", "Settings", "TestBroker", "TestError"]
