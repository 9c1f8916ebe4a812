-- Do some of the work that dependencies have left. Replies "done" or "more".
--use even_when_full, dependencies
return run_chores() and "done" or "more"
