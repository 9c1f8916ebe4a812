-- Record outcomes that a supervisor read in a child's journal.
-- Inputs: lease, reports, announce. Replies "settled".
--use even_when_full, settle
settle()
return "settled"
