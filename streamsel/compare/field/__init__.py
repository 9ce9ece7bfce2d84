"""The published methods of streaming feature selection, as rivals.

Each takes a matrix whose columns arrive from left to right, and a target of numbers or of class
codes, and returns the positions of the columns that it keeps. They share nothing with the engine.
"""
