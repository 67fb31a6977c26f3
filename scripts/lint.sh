#!/usr/bin/env bash
# Runs the formatters' checks and the linters on all code, and the type checker on the source.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo fmt --all --check
cargo fmt --check --manifest-path rust_core/fuzz/Cargo.toml
uv run ruff format --check
uv run ruff check
uv run lint-imports --no-cache
uv run mypy
uv run python -m mypy.stubtest rust_core --allowlist scripts/stubtest-allowlist.txt
# The binding's build script looks for a Python.
uv run cargo clippy --locked --workspace --all-targets -- -D warnings
RUSTFLAGS="--cfg loom" cargo clippy --locked --package pmwal --test loom --target-dir target/loom -- -D warnings
cargo clippy --locked --manifest-path rust_core/fuzz/Cargo.toml --target-dir target -- -D warnings
RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps
