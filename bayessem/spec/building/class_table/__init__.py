"""What the class variables add to the blocks and the rows of the table."""
