"""Speed and memory of alphamp beside its peers. See docs/benchmarks.md."""
