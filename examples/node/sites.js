// Prints the late flights of every linked site.
// See docs/recipes/sites.md.
import { connect } from "@nats-io/transport-node";

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222", maxReconnectAttempts: -1 });

/**
 * Makes a request of the broker's API, and throws if it is refused.
 * @param {string} name
 * @param {object} request
 */
async function call(name, request) {
  const reply = await nc.request(`coppice.api.${name}`, JSON.stringify(request), { timeout: 30_000 });
  if (reply.headers?.has("Nats-Service-Error")) throw new Error(reply.string());
  return reply;
}

const declared = await call("interest.declare", { filter: "late > 30", delay: "200ms", notices: true });
const { id, subject, agreed } = /** @type {{id: string, subject: string, agreed?: {site: string}[]}} */ (declared.json());
const flights = nc.subscribe(subject);
setInterval(() => call("interest.renew", { id }), 10_000); // a failure ends the program
await nc.flush();
for (const { site } of agreed ?? []) console.log("agreed with", site);

for await (const m of flights) {
  const notice = m.headers?.get("Coppice-Notice");
  if (notice) console.error(notice, m.string()); // such as a gap, when a link breaks
  else console.log(m.string());
}
