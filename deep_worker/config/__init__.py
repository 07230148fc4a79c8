"""Settings, `config.json`, paths and the provider rows. This package imports only the standard library."""
