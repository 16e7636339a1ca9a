// Prints a warning for each fridge that is too warm.
// See docs/recipes/alerts.md.
import { connect } from "@nats-io/transport-node";

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222", maxReconnectAttempts: -1 });

/** Spells a filter as a subject. @param {string} filter */
const where = (filter) => "coppice.where." + encodeURIComponent(filter).replaceAll(".", "%2E").replaceAll("*", "%2A");

const readings = nc.subscribe(where('kind == "fridge" && celsius > 8'));
await nc.flush();
console.log("watching the fridges");

for await (const m of readings) {
  if (m.headers?.has("Nats-Service-Error")) {
    console.error(m.string()); // the filter was refused, or messages were missed
    continue;
  }
  const reading = /** @type {{id: string, celsius: number}} */ (m.json());
  console.log(`${reading.id} is at ${reading.celsius} °C`);
}
