"""Model text to statements that remember where they were written."""
