"""The program that runs inside each environment: Python 3.8+, NumPy and the chosen runtime only."""
