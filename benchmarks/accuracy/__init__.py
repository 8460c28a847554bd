"""The bias of the estimates, the coverage of the intervals, and the checks' false alarms."""
