// A courier who takes the light jobs in Cork from a queue.
// See docs/recipes/couriers.md.
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "@nats-io/transport-node";

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222", maxReconnectAttempts: -1 });
const wanted = JSON.stringify({ filter: 'city == "Cork" && weight < 10', wait: "2s" });

for (;;) {
  const job = await nc.request("coppice.take._.jobs", wanted, { timeout: 4000 }).catch(() => undefined);
  if (!job?.reply) { // no job came in time, the broker is away, or it refused
    if (job?.headers?.has("Nats-Service-Error")) console.error(job.string());
    await sleep(250);
    continue;
  }
  console.log(`delivering ${job.string()}`);
  const done = await nc.request(job.reply, "+ACK").catch(() => undefined);
  if (!done || done.headers?.has("Nats-Service-Error")) console.error("not confirmed: this job may be done twice");
}
