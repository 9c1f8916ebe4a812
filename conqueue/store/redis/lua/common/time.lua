-- Replies with the time in ms.
return now
