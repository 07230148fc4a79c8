"""Tools that call outside services: one file for each service, over one HTTP layer."""
