import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Child processes import the package from this checkout too.
PACKAGE = Path(__file__).parents[2] / "python"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PACKAGE), os.environ.get("PYTHONPATH")]))

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Makes an empty folder the working directory."""
    monkeypatch.chdir(tmp_path)
