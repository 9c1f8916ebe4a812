<?xml version="1.0" encoding="utf-8"?>
<rss version="2.0">
  <channel>
    <title>The garden</title>
    <link>https://garden.example/</link>
    <description>A sample RSS feed.</description>
    <item>
      <title>Tomatoes from seed to sauce</title>
      <link>https://garden.example/tomatoes</link>
      <pubDate>Mon, 02 Mar 2026 08:00:00 GMT</pubDate>
    </item>
    <item>
      <title>Pruning in winter</title>
      <link>https://garden.example/pruning</link>
      <pubDate>Mon, 12 Jan 2026 08:00:00 GMT</pubDate>
    </item>
  </channel>
</rss>
