"""Builds report.html: findings in plain words, then the figures and pictures behind them."""
