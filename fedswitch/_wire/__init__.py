"""What controller, switches and hosts agree on: packets and control messages."""
