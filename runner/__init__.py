"""This package is the program that runs inside each environment.

The code may use only Python 3.8 or later, NumPy and the chosen runtime.
"""
