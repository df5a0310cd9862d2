"""Plans the passes that steps need, fits them to statistics, and runs them."""
