"""Runs copies of observers: in a runner, under `everwatch run`, or in a test."""
