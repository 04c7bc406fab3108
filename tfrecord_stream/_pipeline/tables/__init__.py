"""The four ways in which the values of rows are held."""
