"""Conversion of tables and arrays to finite, scaled feature matrices."""
