// Prints the vans that are free, whenever that changes.
// See docs/recipes/board.md.
import { randomUUID } from "node:crypto";
import { connect } from "@nats-io/transport-node";

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222", maxReconnectAttempts: -1 });

/** @type {Map<string, {id: string}>} */
const board = new Map();
let current = false;

// After a reconnect the client subscribes again, and the broker starts again with a reset.
for await (const m of nc.subscribe(`coppice.watch.vans.${randomUUID()}.free==true`)) {
  const header = (/** @type {string} */ name) => m.headers?.get(name) ?? "";
  if (header("Nats-Service-Error")) console.error(header("Nats-Service-Error"));
  switch (header("Coppice-Event")) {
    case "reset":
      board.clear();
      current = false;
      break;
    case "ready":
      current = true;
      break;
    case "enter":
    case "update":
      board.set(header("Coppice-Key"), m.json());
      break;
    case "leave":
      board.delete(header("Coppice-Key"));
      break;
    case "warning":
      console.error(header("Coppice-Reason"));
  }
  if (current) console.log(`${board.size} free: ${[...board.values()].map((van) => van.id).sort().join(" ")}`);
}
