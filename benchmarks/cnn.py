"""The CNN on Fashion-MNIST, with 16 clients and BMv2 switches. It fails below 88%.

sudo .venv/bin/python -m benchmarks.cnn [OPTIONS OF `fedswitch train`]
"""

import json
import subprocess
import sys

TARGET = 0.88
# Sixteen clients share the machine's cores, so a round takes longer than the default timeout.
TRAIN = (
    "train tree16 --model cnn --data /usr/share/datasets/fashion-mnist --rounds 12 "
    "--local-epochs 1 --fabric mininet --switch bmv2 --timeout 900 --json"
)

if __name__ == "__main__":
    command = [sys.executable, "-m", "fedswitch", *TRAIN.split(), *sys.argv[1:]]
    run = json.loads(subprocess.check_output(command))
    print(f"{run['parameter_count']:,} parameters, {run['switch']} switches on {run['fabric']}")
    print("Accuracy by round:", ", ".join(f"{value:.2%}" for value in run["accuracy_by_round"]))
    print(f"Fewest contributors: {min(run['contributors_by_round'])}")
    print(f"Server received {run['server_link_bytes']:,} bytes, not {run['direct_bytes']:,}")
    sys.exit(f"The accuracy is below {TARGET:.0%}" if run["accuracy"] < TARGET else 0)
