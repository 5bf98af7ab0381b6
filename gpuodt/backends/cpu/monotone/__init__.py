"""The compiled parts of `methods/monotone`, which run on the host under every back end."""
