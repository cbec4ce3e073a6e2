"""`python -m benchmarks NAME --data DIR`. docs/benchmarks.md has the protocols and the current figures."""
