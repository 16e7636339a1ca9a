// A courier who takes the light jobs in Cork from a queue, with only the stock NATS client. With a broker running:
//
//   coppice serve --retain 1h
//   coppice interest add jobs true --queue
//   npm install && node taker.js
//   coppice pub '{"id":1,"city":"Cork","weight":4}'
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "@nats-io/transport-node";

const nc = await connect({ servers: process.env.NATS_URL ?? "nats://127.0.0.1:4222", maxReconnectAttempts: -1 });
const wanted = JSON.stringify({ filter: 'city == "Cork" && weight < 10', wait: "2s" });

/** Repeats a request while the broker is away, and throws if it is refused. @type {(subject: string, body: string) => Promise<import("@nats-io/transport-node").Msg>} */
const ask = async (subject, body) => {
  const m = await nc.request(subject, body, { timeout: 4000 }).catch(() => undefined);
  const code = m ? m.headers?.get("Nats-Service-Error-Code") : "503";
  if (m && code && code !== "503") throw new Error(m.headers?.get("Nats-Service-Error"));
  return m && !code ? m : sleep(250).then(() => ask(subject, body));
};

for (;;) {
  const job = await ask("coppice.take._.jobs", wanted);
  if (!job.reply) continue; // none came within the wait
  console.log(`delivering ${job.string()}`);
  await ask(job.reply, "+ACK").catch(console.error); // it fails if the job's time ran out, and another taker has it
}
