// The loads of the stock benchmarks, for the NATS client for Node. Each prints one number.
//   node stock_load.mjs URL rounds SUBJECT_PREFIX PUBLISH_TO COUNT   subscribes, flushes and publishes, and prints the misses
//   node stock_load.mjs URL flood SUBJECT BYTES SECONDS              publishes flat out, and prints how many
import { connect } from "@nats-io/transport-node";

const [servers, load, ...args] = process.argv.slice(2);
const nc = await connect({ servers, reconnect: false });

async function rounds(prefix, publishTo, count) {
  const publisher = await connect({ servers });
  let misses = 0;
  for (let n = 0; n < Number(count); n++) {
    const subject = prefix + (n >> 1);
    let sub, timer;
    const arrived = new Promise((resolve) => {
      sub = nc.subscribe(subject, { callback: () => resolve(true) });
      timer = setTimeout(resolve, 1000, false);
    });
    await nc.flush();
    publisher.publish(publishTo || subject, JSON.stringify({ n: n >> 1 }));
    if (!(await arrived)) misses++;
    clearTimeout(timer);
    sub.unsubscribe();
  }
  await publisher.close();
  return misses;
}

// The client buffers without bound, so it flushes after each megabyte.
async function flood(subject, bytes, seconds) {
  const payload = new TextEncoder().encode(JSON.stringify({ pad: "x".repeat(Number(bytes) - 10) }));
  let sent = 0;
  for (const end = Date.now() + 1000 * Number(seconds); Date.now() < end; await nc.flush()) {
    for (let buffered = 0; buffered < 1 << 20; buffered += payload.length, sent++) nc.publish(subject, payload);
  }
  return sent;
}

console.log(await { rounds, flood }[load](...args));
await nc.close();
