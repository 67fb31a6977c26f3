#!/usr/bin/env bash
# Uses the project as others get it, from another folder: the checkout's root hides a broken wheel.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

uv build --wheel --out-dir "$scratch/dist" "$root"
cd "$scratch"
uv venv --quiet --python "$root/.venv/bin/python" venv
uv pip install --quiet --python venv dist/*.whl

venv/bin/python -m sim sweep --design stock,streaming --clients 4 --replications 2 \
    --set run.transactions=500 --out results.csv
venv/bin/pmwal report results.csv --out report.html
venv/bin/python -m crashsim fuzz --seconds 2
venv/bin/python -c '
from rust_core import Wal
Wal.create("installed.wal", 4096).append_and_commit(b"hello")'
venv/bin/python -m crashsim inspect installed.wal
if venv/bin/python -c 'import rust_core, sys; sys.exit(rust_core._why_not_recordable())'; then
    mkdir db
    venv/bin/python -m crashsim run --dir db --checker true -- touch db/new
fi

# The README's Rust example, as a crate of its own.
cargo new --quiet --vcs none example
cd example
sed -n '/^```rust/,/^```$/{/^```/!p}' "$root/README.md" >src/main.rs
cp "$root/Cargo.lock" .
cargo add --quiet pmwal --path "$root/rust_core"
cargo run --quiet --target-dir "$root/target"
if cargo tree --edges normal,build | grep -i pyo3; then
    echo "the crate pmwal must not depend on Python" >&2
    exit 1
fi

# Builds the crate from only the files that it would publish.
cd "$root"
cargo package --locked --allow-dirty --package pmwal
