-- End the lease of a child that has exited, or of a worker that stops.
-- Inputs: lease; death, an error, if the child crashed; announce. Replies "released".
--use even_when_full, inputs, release, dependencies
release(args.lease, args.death)
follow_up()
return "released"
