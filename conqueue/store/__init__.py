"""Everything that touches Redis. Each change of state is one Lua script."""
