class TestError(Exception):
    """The broker did not start, refused a control, or is no longer running."""

    __test__ = False
