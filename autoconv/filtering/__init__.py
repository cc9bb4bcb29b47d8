"""What NumPy's and SciPy's FIR functions share: one filter along one axis of any array.

A function describes its job as a `fir.Fir`, and `routes` picks how to run it.
"""
