"""The store on Redis. Each change of state is one Lua script in one shard."""
