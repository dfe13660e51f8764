"""Puts the program that WHEEL_BINARY names into the wheel, and tags the wheel for WHEEL_PLATFORM."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BinaryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if "WHEEL_BINARY" not in os.environ:
            raise RuntimeError("the wheel needs a broker to carry: build it with scripts/build-test-packages")
        build_data["force_include"][os.environ["WHEEL_BINARY"]] = "leveret/bin/leveret"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{os.environ['WHEEL_PLATFORM']}"
