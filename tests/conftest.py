import matplotlib
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")

# Seeded and quick. The first example of a test may compile kernels, so none has a deadline.
settings.register_profile(
    "project",
    derandomize=True,
    max_examples=15,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("project")
