"""Routing, placement and the programming of switches."""
