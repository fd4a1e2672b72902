import os

from tests.flower.federation import OFFLINE

# Flower reads these when it is imported.
os.environ.update({name: value for name, value in OFFLINE.items() if name.startswith("FLWR")})
