import os

from hypothesis import HealthCheck, settings

# `HYPOTHESIS_PROFILE=deep` searches longer, and from a new seed each time.
settings.register_profile(
    "quick",
    max_examples=250,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "deep", settings.get_profile("quick"), max_examples=5_000, derandomize=False
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
