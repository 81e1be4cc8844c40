"""The stage of model uncertainty."""
