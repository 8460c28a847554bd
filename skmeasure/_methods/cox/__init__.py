"""What the corrections need where rows are compared within risk sets or matched sets."""
