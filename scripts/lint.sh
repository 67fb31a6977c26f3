#!/usr/bin/env bash
# Runs the formatters' checks and the linters on all code, and the type checker on the source.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo fmt --all --check
# These crates are outside the workspace, so that users never build their dependencies.
outside=(rust_core/fuzz/Cargo.toml rust_core/disk-bench/Cargo.toml)
for manifest in "${outside[@]}"; do
    cargo fmt --check --manifest-path "$manifest"
done
uv run ruff format --check
uv run ruff check
uv run lint-imports --no-cache
uv run mypy
uv run python -m mypy.stubtest rust_core --allowlist scripts/stubtest-allowlist.txt
# The binding's build script looks for a Python.
uv run cargo clippy --locked --workspace --all-targets -- -D warnings
RUSTFLAGS="--cfg loom" cargo clippy --locked --package pmwal --test loom --target-dir target/loom -- -D warnings
for manifest in "${outside[@]}"; do
    cargo clippy --locked --manifest-path "$manifest" --target-dir target -- -D warnings
done
RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps
