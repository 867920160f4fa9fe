"""Images, annotations and the views that training sees. Importing it registers the benchmarks."""

from cgsa.data.benchmarks import register_benchmarks

register_benchmarks()
