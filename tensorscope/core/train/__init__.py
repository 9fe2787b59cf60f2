"""The settings of a measured training run."""
