// Messages from a remoting producer.

/** @import {Scenario} from "./fixture" */

const assert = require("node:assert/strict");
const { errand } = require("./harness");
const { take } = require("./receiving");

/** @type {Scenario} */
exports.compressedBodyArrivesPlain = async (f) => {
  await f.create();
  const [body, id] = ["compressible ".repeat(1000), "7F000001000118B4AAC2000000000002"];
  await errand("send_compressed", { topic: f.topic, body, message_id: id });
  const [got] = await take(await f.consumer(), 1);
  assert.deepEqual([got.messageId, `${got.body}`], [id, body]);
};
