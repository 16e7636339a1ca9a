// The main job with the stock NATS client for Node, and no Coppice library: node stock.mjs nats://… | ws://…
// It prints what each way of subscribing received.
import { jetstream } from "@nats-io/jetstream";
import { wsconnect } from "@nats-io/nats-core";
import { connect } from "@nats-io/transport-node";
import WebSocket from "ws";

globalThis.WebSocket ??= WebSocket; // built in from Node 22
const [servers, user, pass] = process.argv.slice(2);
const options = { servers, user, pass, inboxPrefix: `_REPLIES.${user}`, timeout: 60_000 };
const nc = await (servers.startsWith("ws") ? wsconnect : connect)(options);

async function call(subject, body) {
  const reply = (await nc.request(`coppice.api.${subject}`, JSON.stringify(body), { timeout: 60_000 })).json();
  if (reply.error) throw new Error(reply.error.description);
  return reply;
}

const where = nc.subscribe('coppice.where.origin=="SFO"&&delay>30', { max: 2 });
const { id, subject } = await call("interest.declare", { filter: "delay between 40 and 60" });
const declared = nc.subscribe(subject, { max: 2 });
await call("interest.start", { id });

const js = jetstream(nc, { timeout: 60_000 });
for (const [origin, delay] of [["SFO", 10], ["SFO", 45], ["LAX", 50], ["SFO", 90]]) {
  await js.publish("coppice.inbox", JSON.stringify({ origin, delay }));
}
for await (const m of where) console.log("where", m.json().delay);
for await (const m of declared) console.log("declared", m.json().delay);
await call("interest.end", { id });
await nc.drain();
