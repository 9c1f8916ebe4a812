-- Replies with the time in ms.
--use clock
return now
