// Subscribes by filter, publishes four jobs, and prints the two that match, with only the stock NATS client.
// With a broker running:
//
//   npm install && node main.js
import { connect } from "@nats-io/transport-node";

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222" });

/**
 * @param {string} name
 * @param {object} request
 */
async function call(name, request) {
  const answer = await nc.request(`coppice.api.${name}`, JSON.stringify(request), { timeout: 60_000 });
  const reply = /** @type {{id: string, subject: string, error?: {description: string}}} */ (answer.json());
  if (reply.error) throw new Error(reply.error.description);
  return reply;
}

// The short way is nc.subscribe('coppice.where.city=="Cork"&&weight<10').
// A declared interest can be changed or thinned, and lasts while its lease is renewed.
const { id, subject } = await call("interest.declare", { filter: 'city == "Cork" && weight < 10', lease: "5m" });
const renewing = setInterval(() => call("interest.renew", { id }), 60_000);
const matches = nc.subscribe(subject, { max: 2 });

for (const [city, weight] of [["Cork", 4.5], ["Lyon", 0.8], ["Cork", 18], ["Cork", 9.9]]) {
  nc.publish("coppice.inbox", JSON.stringify({ city, weight }));
}
for await (const m of matches) console.log(m.string());

clearInterval(renewing);
await call("interest.end", { id });
await nc.drain();
