// The simple consumer.

/** @import {Scenario} from "./fixture" */

const assert = require("node:assert/strict");
const { FilterExpression } = require("rocketmq-client-nodejs");
const { Code, FilterType } = require("rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb");
const { notBefore, refused } = require("./check");
const { errand } = require("./harness");
const { LONG_INVISIBILITY, SHORTEST_INVISIBILITY, bodies, expectNothing, hold, take } = require("./receiving");

/** @type {Scenario} */
exports.emptyReceiveEndsWithItsLongPoll = async (f) => {
  await f.create();
  const consumer = await f.consumer();
  const start = Date.now();
  await expectNothing(consumer);
  // The client offers 30 s, of which Apache takes 20.
  notBefore(start + 19_000);
};

/** @type {Scenario} */
exports.waitingReceiveIsWokenByASend = async (f) => {
  await f.create();
  const consumer = await f.consumer();
  const start = Date.now();
  const [received] = await Promise.all([consumer.receive(), f.send(["awaited"])]);
  assert.deepEqual(bodies(received), ["awaited"]);
  assert.ok(Date.now() < start + 15_000, "the poll ran to its end");
};

/** @type {Scenario} */
exports.onlyAnUnacknowledgedMessageComesAgain = async (f) => {
  await f.create("NORMAL", 1);
  await f.send(["acknowledged", "forgotten"]);
  const consumer = await f.consumer();
  const start = Date.now();
  const [acknowledged, forgotten] = await hold(consumer, 2, SHORTEST_INVISIBILITY);
  await consumer.ack(acknowledged);
  const [again] = await hold(consumer, 1);
  notBefore(start + SHORTEST_INVISIBILITY);
  assert.deepEqual([again.messageId, again.deliveryAttempt], [forgotten.messageId, 2]);
  await refused(consumer.ack(forgotten), Code.INVALID_RECEIPT_HANDLE);
  await consumer.ack(again);
  await expectNothing(consumer);
};

/** @type {Scenario} */
exports.invisibilityCanBeShortened = async (f) => {
  await f.create();
  await f.send(["returned"]);
  const consumer = await f.consumer();
  const [held] = await hold(consumer, 1);
  const start = Date.now();
  await consumer.changeInvisibleDuration(held, 1500);
  const [again] = await take(consumer, 1);
  notBefore(start + 1500);
  assert.deepEqual([again.messageId, again.deliveryAttempt], [held.messageId, 2]);
};

/** @type {Scenario} */
exports.invisibilityCanBeExtended = async (f) => {
  await f.create();
  await f.send(["slow"]);
  const consumer = await f.consumer();
  const [held] = await hold(consumer, 1, SHORTEST_INVISIBILITY);
  await consumer.changeInvisibleDuration(held, LONG_INVISIBILITY);
  await expectNothing(consumer);
  // The first receipt has run out by now.
  await consumer.ack(held);
};

/** @type {Scenario} */
exports.tooShortAnInvisibilityIsRefused = async (f) => {
  await f.create();
  await refused((await f.consumer()).receive(1, SHORTEST_INVISIBILITY - 1), Code.ILLEGAL_INVISIBLE_TIME);
};

/** @type {Scenario} */
exports.tagsSelectMessages = async (f) => {
  await f.create("NORMAL", 1);
  for (const tag of ["red", "green", "blue"]) await f.send([tag], { tag });
  assert.deepEqual(bodies(await take(await f.consumer("red || blue"), 2)), ["red", "blue"]);
};

/** @type {Scenario} */
exports.sqlSelectsMessages = async (f) => {
  await f.create("NORMAL", 1);
  for (const amount of ["5", "50", "7", "500"]) await f.send([amount], { properties: new Map([["amount", amount]]) });
  const consumer = await f.consumer(new FilterExpression("amount > 10", FilterType.SQL));
  assert.deepEqual(bodies(await take(consumer, 2)), ["50", "500"]);
};

/** @type {Scenario} */
exports.malformedSqlIsRefused = async (f) => {
  await f.create();
  const consumer = await f.consumer();
  await consumer.subscribe(f.topic, new FilterExpression("amount >", FilterType.SQL));
  await refused(consumer.receive(), Code.ILLEGAL_FILTER_EXPRESSION);
};

/** @type {Scenario} */
exports.subscriptionCanMoveToAnotherTopic = async (f) => {
  await f.create();
  const topic = `${f.topic}_2`;
  await errand("create_topic", { name: topic, message_type: "NORMAL" });
  await f.send(["old"]);
  await f.send(["new"], { topic });
  const consumer = await f.consumer();
  await consumer.subscribe(topic, FilterExpression.SUB_ALL);
  consumer.unsubscribe(f.topic);
  const [got] = await take(consumer, 1);
  assert.deepEqual([got.topic, `${got.body}`], [topic, "new"]);
};
