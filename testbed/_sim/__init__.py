"""The `sim` fabric: the real hosts, controller and P4 program in one process, in virtual time.

Links take time; hosts and switches compute in none. The same seed gives the same run.
"""
