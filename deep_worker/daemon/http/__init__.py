"""The daemon's HTTP machinery: routing, authentication, event streams and the OpenAPI description."""
