"""The kinds of job. A kind is a spec, a protocol, a result, and that result as blocks."""
