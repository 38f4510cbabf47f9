"""A seeded world for the real ledger and controller, and the plain models that they are checked against."""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{module}" for module in ("accounts", "referee", "trials", "world")))
