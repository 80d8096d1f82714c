"""The classes related to other variables, with the classes held as they were fitted."""
