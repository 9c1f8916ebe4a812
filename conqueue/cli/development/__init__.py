"""The processes behind `conqueue dev`."""
