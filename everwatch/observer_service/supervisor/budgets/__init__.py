"""Permits, drawn from the rate budgets that all services share."""
