from hypothesis import HealthCheck, settings

# Seeded, so that a run fails or passes for its code alone.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
