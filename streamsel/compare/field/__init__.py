"""The field's methods of selection, as rivals. They share nothing with the engine.

Each takes a matrix whose columns arrive from left to right, and a target of numbers or of class
codes, and gives the positions of the columns that it keeps.
"""
