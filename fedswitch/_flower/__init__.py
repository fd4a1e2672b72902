"""Flower drives the nodes with its messages, while their arrays travel through fedswitch."""
