-- Extend a worker's leases, and do nothing else. Only upkeep.lua creates one.
-- Inputs: worker, leases, lease_ms. Replies "renewed".
--use even_when_full, heartbeat
heartbeat.extend_leases()
return "renewed"
