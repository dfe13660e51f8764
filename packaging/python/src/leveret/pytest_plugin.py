"""The fixtures, which pytest finds through the package's entry point."""

from __future__ import annotations

import sys
from collections.abc import Iterator

import pytest

from . import Definitions, Settings, TestBroker


@pytest.fixture
def leveret_settings() -> Settings:
    """The settings of the `leveret` fixture's broker. Override or parametrize it."""
    return {}


@pytest.fixture
def leveret_definitions() -> Definitions | None:
    """The definitions that the `leveret` fixture's broker loads, as a path or a dict. Override or parametrize it."""
    return None


@pytest.fixture
def leveret(leveret_settings: Settings, leveret_definitions: Definitions | None) -> Iterator[TestBroker]:
    """A fresh broker for this test. If the test fails, the report has the broker's log."""
    with TestBroker(settings=leveret_settings, definitions=leveret_definitions) as broker:
        yield broker
    sys.stderr.write(broker.log())
