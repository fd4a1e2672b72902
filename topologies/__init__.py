"""The network model, its readers and sample topologies."""
