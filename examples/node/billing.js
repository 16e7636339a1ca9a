// A worker that bills each order, and sets aside those with no card.
// See docs/recipes/billing.md.
import { jetstream } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222", maxReconnectAttempts: -1 });

const consumer = await jetstream(nc).consumers.get("COPPICE_DURABLE", "billing");
for await (const m of await consumer.consume({ max_messages: 1 })) {
  if (m.headers?.has("Coppice-Lost")) console.error("orders expired before a worker came");
  const order = /** @type {{id: number, total: number, card?: string}} */ (m.json());
  if (!order.card) {
    m.term("no card");
    continue;
  }
  console.log(`billed ${order.total} for order ${order.id}, with the key ${Number(m.headers?.get("Coppice-Sequence"))}`);
  m.ack();
}
