"""From the options that a user gives to a config in which every setting is resolved."""
