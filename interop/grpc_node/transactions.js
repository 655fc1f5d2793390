// Transactions that the producer decides, and those that the server has to ask about.

/** @import {MessageOptions, MessageView} from "rocketmq-client-nodejs" */
/** @import {Fixture, Scenario} from "./fixture" */

const assert = require("node:assert/strict");
const { TransactionResolution } = require("rocketmq-client-nodejs/proto/apache/rocketmq/v2/definition_pb");
const { becomes, sameFields } = require("./check");
const { bodies, expectNothing, take } = require("./receiving");

/**
 * Starts a producer whose checker answers as `decisions` has it for the body, or else that it does not know.
 * @param {Fixture} f @param {Record<string, TransactionResolution>} decisions
 */
async function transactional(f, decisions) {
  await f.create("TRANSACTION", 1);
  /** @type {MessageView[]} */
  const asked = [];
  const producer = await f.producer({
    async check(message) {
      asked.push(message);
      return decisions[`${message.body}`] ?? TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED;
    },
  });
  const begin = async (/** @type {MessageOptions} */ message) => {
    const transaction = producer.beginTransaction();
    const { messageId } = await producer.send(message, transaction);
    return { transaction, messageId };
  };
  return { asked, begin };
}

/** @type {Scenario} */
exports.onlyACommittedMessageArrives = async (f) => {
  const { asked, begin } = await transactional(f, {});
  await (await begin(f.message("rolled back"))).transaction.rollback();
  await begin(f.message("open"));
  const { transaction, messageId } = await begin(f.message("committed"));
  await transaction.commit();
  const [got] = await take(await f.consumer(), 1);
  assert.deepEqual([`${got.body}`, got.messageId], ["committed", messageId]);
  // The server asks in the order of sending, so it has passed the first message by then.
  await becomes(() => bodies(asked).filter((body) => body === "open").length >= 2, true);
  assert.deepEqual(new Set(bodies(asked)), new Set(["open"]));
};

/** @type {Scenario} */
exports.checkerDecidesWhatWasLeftOpen = async (f) => {
  const decisions = { unpaid: TransactionResolution.ROLLBACK, paid: TransactionResolution.COMMIT };
  const { asked, begin } = await transactional(f, decisions);
  await begin(f.message("unpaid"));
  const sent = f.message("paid", { tag: "card", keys: ["order-1"], properties: new Map([["amount", "12"]]) });
  const { messageId } = await begin(sent);
  const consumer = await f.consumer();
  const [got] = await take(consumer, 1);
  assert.deepEqual(new Set(bodies(asked)), new Set(["unpaid", "paid"]));
  for (const seen of [asked[bodies(asked).indexOf("paid")], got]) {
    sameFields(seen, { ...sent, messageId }, ["topic", "messageId", "body", "tag", "keys"]);
    assert.equal(seen.properties.get("amount"), "12");
  }
  await expectNothing(consumer);
};
