"""How `freeze` turns calls of a model into programs.

method     stands in for a module's method, and keeps its programs
recorder   runs the method once, undoes that, and leaves a tape of its PyTorch calls
watch      notices state, and later changes of settings
    lowering   gives the tape's values symbolic sizes, and its steps NumPy formulas where it can
roles      finds which dimensions are the batch, the channels and time
region     hands a group of formulas to `fuse`
program    runs the regions and the other steps, if the sizes lead down the recorded path
"""
