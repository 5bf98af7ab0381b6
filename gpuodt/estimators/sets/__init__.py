"""Answers that hold several trees."""
