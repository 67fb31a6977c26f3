"""`sim kv-bench`: pmemkv-bench for pmwal's store. The benchmarks themselves are in Rust."""
