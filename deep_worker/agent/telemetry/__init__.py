"""OpenTelemetry traces of turns, model calls and tools."""
