// The worker app: conqueue posts a feed's URL here, and gets back the titles of its entries.
import { createHmac, timingSafeEqual } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const key = Buffer.from(process.env.SIGNING_SECRET.replace("whsec_", ""), "base64");
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

function isSigned(headers, body) {
  const signed = `${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${body}`;
  const expected = Buffer.from(`v1,${createHmac("sha256", key).update(signed).digest("base64")}`);
  const given = Buffer.from(headers["webhook-signature"] ?? "");
  const recent = Math.abs(Date.now() / 1000 - headers["webhook-timestamp"]) < 300;
  return recent && given.length === expected.length && timingSafeEqual(given, expected);
}

// Enough for a demo. A real app would use an XML parser.
function titles(xml) {
  const found = xml.matchAll(/<(?:item|entry)[\s>].*?<title[^>]*>(.*?)<\/title>/gs);
  return [...found].map(([, title]) =>
    title.replace(/<!\[CDATA\[|\]\]>/g, "").replace(/&(\w+);/g, (all, name) => ENTITIES[name] ?? all),
  );
}

// Returns a status and a body. conqueue retries a 5xx, and gives up on a 4xx.
async function work(request) {
  const body = await text(request);
  if (!isSigned(request.headers, body)) return [401, "The signature is wrong."];
  const url = new URLSearchParams(body).get("params");
  if (!/^https?:\/\//i.test(url)) return [400, "That is not an http or https URL."];
  const feed = await fetch(url, { signal: AbortSignal.timeout(20_000) });
  if (!feed.ok) return [feed.status >= 500 ? 502 : 422, `The feed answered ${feed.status}.`];
  const found = titles(await feed.text());
  return found.length ? [200, JSON.stringify(found)] : [422, "That has no feed entries."];
}

createServer(async (request, response) => {
  const [status, body] = await work(request).catch((error) => [502, error.message]);
  response.writeHead(status).end(body);
}).listen(Number(process.argv[2]), "127.0.0.1");
