"""The types of outside libraries, one file for each library."""
