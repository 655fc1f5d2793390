// Wrong credentials and missing permissions. The accounts are those of interop/security/plain_acl.yml.

/** @import {ProducerOptions} from "rocketmq-client-nodejs" */
/** @import {Fixture, Scenario} from "./fixture" */

const assert = require("node:assert/strict");
const { FilterExpression, Producer, SimpleConsumer } = require("rocketmq-client-nodejs");
const { Code } = require("rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb");
const { refused } = require("./check");
const { errand } = require("./harness");
const { bodies, take } = require("./receiving");

/** @type {(f: Fixture, options: ProducerOptions) => Promise<void>} */
async function isShutOut(f, options) {
  await f.create("NORMAL", 1);
  const producer = await f.start(new Producer(options));
  await refused(producer.send(f.message("refused")), Code.UNAUTHORIZED);
  await f.send(["allowed"]);
  assert.deepEqual(bodies(await take(await f.consumer(), 1)), ["allowed"]);
}

/** @type {Scenario} */
exports.wrongSecretIsRefused = async (f) => isShutOut(f, f.signedAs("application", "wrong"));

/** @type {Scenario} */
exports.missingCredentialsAreRefused = async (f) => isShutOut(f, f.anonymous);

/** @type {Scenario} */
exports.deniedTopicIsRefused = async (f) => isShutOut(f, f.signedAs("limited"));

/** @type {Scenario} */
exports.subscriberMayNotPublish = async (f) => {
  await errand("create_topic", { name: "inbound-5", message_type: "NORMAL" });
  const producer = await f.start(new Producer(f.signedAs("limited")));
  await refused(producer.send(f.message("refused", { topic: "inbound-5" })), Code.UNAUTHORIZED);
};

/** @type {Scenario} */
exports.publisherMayNotSubscribe = async (f) => {
  for (const name of ["inbound-5", "outbound-5"]) await errand("create_topic", { name, message_type: "NORMAL" });
  await errand("create_group", { name: "limited-group" });
  // Starting with the denied topic would never end: the client does not notice that its settings are refused.
  const subscribing = { consumerGroup: "limited-group", subscriptions: new Map([["inbound-5", "*"]]) };
  const consumer = await f.start(new SimpleConsumer({ ...f.signedAs("limited"), ...subscribing }));
  await consumer.subscribe("outbound-5", FilterExpression.SUB_ALL);
  consumer.unsubscribe("inbound-5");
  await refused(consumer.receive(), Code.UNAUTHORIZED);
};
