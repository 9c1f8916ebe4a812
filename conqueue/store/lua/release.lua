-- End the lease of a child that has exited, or of a worker that stops.
-- Inputs: lease; death, an error, if the child crashed; crash_retries. Replies "released".
--use even_when_full, inputs, release
release(args.lease, args.death)
return "released"
