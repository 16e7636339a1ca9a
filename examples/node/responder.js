// A service that quotes for the light parcels in Cork, with only the stock NATS client. With a broker running:
//
//   coppice serve
//   npm install && node responder.js
//   coppice ask '{"city":"Cork","weight":4}'
import { connect } from "@nats-io/transport-node";

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222", maxReconnectAttempts: -1 });

for await (const m of nc.subscribe('coppice.answer.city=="Cork"&&weight<10', { queue: "quotes" })) {
  if (m.headers?.has("Nats-Service-Error")) throw new Error(m.string()); // the broker has refused the filter
  const parcel = /** @type {{weight: number}} */ (m.json());
  m.respond(JSON.stringify({ price: 4 + 2 * parcel.weight }));
}
