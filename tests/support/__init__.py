"""Builders, fakes and helpers that the tests share."""
