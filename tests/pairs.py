"""Each fabric and switch, as parameters that skip where they cannot run."""

import pytest

ON_BMV2 = pytest.param(("mininet", "bmv2"), marks=[pytest.mark.mininet, pytest.mark.bmv2])
ON_EMBEDDED = pytest.param(("mininet", "embedded"), marks=pytest.mark.mininet)
ON_SIM = ("sim", "embedded")
PAIRS = [ON_BMV2, ON_EMBEDDED, ON_SIM]
