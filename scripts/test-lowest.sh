#!/usr/bin/env bash
# Runs the Python tests with each dependency at the lowest version that pyproject.toml allows.
# It takes as long as the tests do, so CI leaves it out: run it when a bound changes.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=target/lowest

uv venv --quiet --clear --python 3.11 "$venv"
uv pip install --quiet --python "$venv" --resolution lowest-direct \
    --requirements pyproject.toml --extra cluster --extra parquet --extra postgres
uv pip install --quiet --python "$venv" --editable . pytest pytest-xdist nbclient ipykernel
# Old libraries warn of each other's deprecations, which are no fault of ours.
"$venv/bin/pytest" --numprocesses auto --override-ini filterwarnings=default "$@"
