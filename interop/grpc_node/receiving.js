// Reading with a simple consumer.

/** @import {MessageView, SimpleConsumer} from "rocketmq-client-nodejs" */

const assert = require("node:assert/strict");
const { becomes } = require("./check");

// The least that a receive may ask for.
const SHORTEST_INVISIBILITY = 10_000;
const LONG_INVISIBILITY = 600_000;

/** @type {(consumer: SimpleConsumer, count: number, invisibility: number, acks: boolean) => Promise<MessageView[]>} */
async function receive(consumer, count, invisibility, acks) {
  /** @type {MessageView[]} */
  const found = [];
  await becomes(async () => {
    for (const message of await consumer.receive(32, invisibility)) {
      assert.ok(!message.corrupted, "wrong digest");
      found.push(message);
      if (acks) await consumer.ack(message);
    }
    return found.length >= count;
  }, true);
  assert.equal(found.length, count, `expected ${count}, got ${found.map(({ body }) => body.subarray(0, 20))}`);
  return found;
}

/**
 * Receives exactly this many messages, and acknowledges none.
 * @type {(consumer: SimpleConsumer, count: number, invisibility?: number) => Promise<MessageView[]>}
 */
const hold = (consumer, count, invisibility = LONG_INVISIBILITY) => receive(consumer, count, invisibility, false);

/**
 * Receives exactly this many messages, and acknowledges each as it comes.
 * @type {(consumer: SimpleConsumer, count: number) => Promise<MessageView[]>}
 */
const take = (consumer, count) => receive(consumer, count, LONG_INVISIBILITY, true);

/** @type {(messages: MessageView[]) => string[]} */
const bodies = (messages) => messages.map(({ body }) => body.toString());

/**
 * For a whole long poll.
 * @type {(consumer: SimpleConsumer) => Promise<void>}
 */
const expectNothing = async (consumer) => assert.deepEqual(bodies(await consumer.receive()), []);

module.exports = { LONG_INVISIBILITY, SHORTEST_INVISIBILITY, bodies, expectNothing, hold, take };
