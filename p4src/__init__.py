"""The P4 program and its compiled output, shipped as package data."""
