"""Reading a file of any supported kind as a table, without knowing what its columns mean."""
