<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
  <title>The kitchen</title>
  <id>https://kitchen.example/</id>
  <updated>2026-03-09T08:00:00Z</updated>
  <entry>
    <title>Bread from a cold start</title>
    <id>https://kitchen.example/bread</id>
    <link href="https://kitchen.example/bread"/>
    <updated>2026-03-09T08:00:00Z</updated>
  </entry>
  <entry>
    <title>Tomatoes from seed to sauce</title>
    <id>https://kitchen.example/tomatoes</id>
    <link href="https://garden.example/tomatoes"/>
    <updated>2026-03-02T08:00:00Z</updated>
  </entry>
</feed>
