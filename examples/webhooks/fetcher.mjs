// The worker app: conqueue posts a feed's URL here, and gets back the feed.
import { createHmac, timingSafeEqual } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const key = Buffer.from(process.env.SIGNING_SECRET.replace("whsec_", ""), "base64");
const CAUSES = {
  ECONNREFUSED: "its host refused the connection",
  ENOTFOUND: "no host has that name",
};

function isSigned(headers, body) {
  const signed = `${headers["webhook-id"]}.${headers["webhook-timestamp"]}.${body}`;
  const expected = Buffer.from(`v1,${createHmac("sha256", key).update(signed).digest("base64")}`);
  const given = Buffer.from(headers["webhook-signature"] ?? "");
  const recent = Math.abs(Date.now() / 1000 - headers["webhook-timestamp"]) < 300;
  return recent && given.length === expected.length && timingSafeEqual(given, expected);
}

// fetch says only "fetch failed". The reason is in its cause, once for each address that it tried.
function reason(error) {
  if (error.name === "TimeoutError") return "it took over 20 seconds";
  const cause = error.cause?.errors?.[0] ?? error.cause ?? error;
  return CAUSES[cause.code] ?? cause.reason ?? cause.message;
}

// Returns a status, a body and any headers. conqueue retries a 5xx, and gives up on a 4xx.
async function work(request) {
  const body = await text(request);
  if (!isSigned(request.headers, body)) return [401, "The signature is wrong."];
  const url = new URLSearchParams(body).get("params");
  if (!/^https?:\/\//i.test(url)) return [400, "That is not an http or https URL."];
  const feed = await fetch(url, { signal: AbortSignal.timeout(20_000) });
  if (!feed.ok) return [feed.status >= 500 ? 502 : 422, `The feed answered ${feed.status}.`];
  // The bytes go on as they are, because only the feed's parser can tell their encoding.
  const headers = { "Content-Type": feed.headers.get("content-type") ?? "application/xml" };
  return [200, Buffer.from(await feed.arrayBuffer()), headers];
}

createServer(async (request, response) => {
  const failed = (error) => [502, `The feed could not be fetched: ${reason(error)}.`];
  const [status, body, headers] = await work(request).catch(failed);
  response.writeHead(status, headers).end(body);
}).listen(Number(process.argv[2]), "127.0.0.1");
