"""Agreement with the papers' tables and with R."""
