// Has Coppice copy the large orders into the stream LARGE, and reads them there as any JetStream worker does.
// See docs/recipes/stream.md.
import { AckPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222", maxReconnectAttempts: -1 });

const interest = { name: "large", filter: "total > 100", to: "large.orders", after: 0 }; // from the first order
const added = await nc.request("coppice.api.durable.add", JSON.stringify(interest), { timeout: 30_000 });
if (added.headers?.has("Nats-Service-Error")) throw new Error(added.string());

// The rest knows nothing of Coppice.
const manager = await jetstreamManager(nc);
await manager.consumers.add("LARGE", { durable_name: "review", ack_policy: AckPolicy.Explicit });
const consumer = await jetstream(nc).consumers.get("LARGE", "review");
for await (const m of await consumer.consume()) {
  console.log(`${m.headers?.get("Coppice-Subject")} ${m.string()}`);
  m.ack();
}
