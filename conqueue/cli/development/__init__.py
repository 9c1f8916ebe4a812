"""The processes behind `conqueue dev` and Django's `conqueue_worker --reload`."""
