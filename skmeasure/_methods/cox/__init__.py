"""The methods for rows that are compared within risk sets: a cohort's, or matched ones."""
