// Each kind of message but the transactional.

/** @import {Scenario} from "./fixture" */

const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const { Code } = require("rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb");
const { notBefore, refused, sameFields } = require("./check");
const { LONG_INVISIBILITY, bodies, take } = require("./receiving");

/** @type {Scenario} */
exports.messageArrivesIntact = async (f) => {
  await f.create();
  const everyByte = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
  const properties = new Map(Object.entries({ city: "杭州 Zürich", amount: "12" }));
  const sent = f.message(everyByte, { tag: "paid", keys: ["order-1", "订单-2"], properties });
  const producer = await f.producer();
  const before = new Date();
  const { messageId } = await producer.send(sent);
  const after = new Date();
  const [got] = await take(await f.consumer(), 1);
  sameFields(got, sent, ["topic", "body", "tag", "keys", "properties"]);
  assert.deepEqual([got.messageId, got.deliveryAttempt], [messageId, 1]);
  assert.ok(got.bornTimestamp && before <= got.bornTimestamp && got.bornTimestamp <= after, "born during the send");
};

// The client takes no frame over 4 MiB, so the server must not put them in one.
/** @type {Scenario} */
exports.severalLargeMessagesWaitForOneReceive = async (f) => {
  await f.create("NORMAL", 1);
  const sent = Array.from({ length: 4 }, () => randomBytes(3 << 20));
  await f.send(sent);
  const received = await take(await f.consumer(), sent.length);
  assert.deepEqual(
    received.map(({ body }) => sent.findIndex((one) => one.equals(body))),
    [0, 1, 2, 3],
  );
};

/** @type {Scenario} */
exports.concurrentSendsGetTheirOwnOffsets = async (f) => {
  await f.create("NORMAL", 1);
  const producer = await f.producer();
  const numbers = [...Array(20).keys()];
  const receipts = await Promise.all(numbers.map((number) => producer.send(f.message(`${number}`))));
  const received = await take(await f.consumer(), numbers.length);
  for (const number of numbers) {
    const { messageId, offset } = receipts[number];
    const got = received[offset];
    assert.deepEqual([got.messageId, got.offset, `${got.body}`], [messageId, offset, `${number}`]);
  }
};

/** @type {Scenario} */
exports.messageGroupsKeepTheirOrder = async (f) => {
  await f.create("FIFO");
  const steps = [..."012345"];
  for (const step of steps) {
    for (const messageGroup of "abc") await f.send([step], { messageGroup });
  }
  const received = await take(await f.consumer(), 18);
  for (const group of "abc") {
    assert.deepEqual(bodies(received.filter(({ messageGroup }) => messageGroup === group)), steps);
  }
};

/** @type {Scenario} */
exports.delayedMessageWaitsForItsTime = async (f) => {
  await f.create("DELAY");
  const consumer = await f.consumer();
  const deliveryTimestamp = new Date(Date.now() + 6000);
  await f.send(["later"], { deliveryTimestamp });
  const [got] = await take(consumer, 1);
  // Apache's timer rounds down to its second.
  notBefore(deliveryTimestamp.getTime() - 1000);
  assert.deepEqual(got.deliveryTimestamp, deliveryTimestamp);
};

/** @type {Scenario} */
exports.recalledMessageNeverArrives = async (f) => {
  await f.create("DELAY", 1);
  const [sent] = await f.send(["recalled"], { delay: 15_000 });
  await f.send(["kept"], { delay: 17_000 });
  const recalled = await (await f.producer()).recallMessage(f.topic, sent.recallHandle);
  assert.equal(recalled.messageId, sent.messageId);
  assert.deepEqual(bodies(await take(await f.consumer(), 1)), ["kept"]);
};

/** @type {Scenario} */
exports.higherPriorityComesFirst = async (f) => {
  await f.create("PRIORITY", 5);
  // The client takes priority 0 for none.
  for (const priority of [2, 4, 3, 1]) await f.send([`${priority}`], { priority });
  const consumer = await f.consumer();
  for (const priority of [4, 3, 2, 1]) {
    const [got] = await consumer.receive(1, LONG_INVISIBILITY);
    assert.deepEqual([`${got.body}`, got.priority], [`${priority}`, priority]);
  }
};

/** @type {Scenario} */
exports.messageOfAnotherTypeThanItsTopicIsRefused = async (f) => {
  await f.create("FIFO");
  // Apache has the client itself check against the route.
  await assert.rejects(f.send(["plain"]), /response-code=40014|message type not match/);
};

/** @type {Scenario} */
exports.unknownTopicIsRefused = async (f) => {
  await refused(f.producer(), Code.TOPIC_NOT_FOUND);
};
