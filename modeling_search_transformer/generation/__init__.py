"""`generate`, and what it can do beyond the stock one."""
