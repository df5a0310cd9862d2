"""The Trainer's `run_fn`, and the batches that it trains on."""
