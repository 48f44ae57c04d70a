"""Typed settings, profiles and overrides."""
