"""Oracles, samples and fixtures that the tests of several layers share."""
