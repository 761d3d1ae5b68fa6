"""One trainer for every family of models."""
