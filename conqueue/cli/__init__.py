"""The `conqueue` command. It uses the public API and nothing below it."""
