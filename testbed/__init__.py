"""Fabrics on which the switches, the controller and the hosts run together."""
