// The push consumer.

/** @import {MessageView} from "rocketmq-client-nodejs" */
/** @import {Scenario} from "./fixture" */

const assert = require("node:assert/strict");
const { becomes, sameFields } = require("./check");
const { bodies, expectNothing } = require("./receiving");

/** @type {(messages: MessageView[]) => unknown[]} */
const attempts = (messages) => messages.map(({ deliveryAttempt }) => deliveryAttempt);

/** @type {(count: number) => string[]} */
const numbered = (count) => Array.from({ length: count }, (_, number) => `${number}`.padStart(2, "0"));

/** @type {Scenario} */
exports.membersConsumeEachMessageOnce = async (f) => {
  await f.create();
  const seen = await f.pushed({ members: 2 });
  await f.send(numbered(40));
  await becomes(() => bodies(seen).sort(), numbered(40));
  // What they had not acknowledged would be released as they leave.
  await f.shutDown();
  await expectNothing(await f.consumer());
};

/** @type {Scenario} */
exports.tagsSelectWhatIsPushed = async (f) => {
  await f.create("NORMAL", 1);
  for (const tag of ["red", "green", "blue"]) await f.send([tag], { tag });
  const seen = await f.pushed({ tags: "red || blue" });
  await becomes(() => bodies(seen).sort(), ["blue", "red"]);
};

/** @type {Scenario} */
exports.failedMessageComesAgain = async (f) => {
  await f.create();
  await f.send(["flaky"]);
  const seen = await f.pushed({ accepts: ({ deliveryAttempt }) => deliveryAttempt === 3 });
  await becomes(() => attempts(seen), [1, 2, 3]);
};

/** @type {Scenario} */
exports.messageOutOfRetriesBecomesADeadLetter = async (f) => {
  await f.create();
  const sent = f.message("poison", { tag: "paid", keys: ["order-1"] });
  const { messageId } = await (await f.producer()).send(sent);
  const seen = await f.pushed({ accepts: () => false });
  sameFields(await f.deadLetter(), { ...sent, messageId }, ["messageId", "body", "tag", "keys"]);
  assert.deepEqual(attempts(seen), [1, 2, 3]);
};

/** @type {Scenario} */
exports.messageGroupsArePushedInOrder = async (f) => {
  await f.create("FIFO");
  // More than one receive brings, so that the server has to hold the rest back.
  for (const messageGroup of "ab") await f.send(numbered(40), { messageGroup });
  const seen = await f.pushed({ members: 2 });
  await becomes(() => seen.length, 80);
  for (const group of "ab") {
    assert.deepEqual(bodies(seen.filter(({ messageGroup }) => messageGroup === group)), numbered(40));
  }
};

/** @type {Scenario} */
exports.orderedMessageGetsItsGroupsAttempts = async (f) => {
  await f.create("FIFO");
  await f.send(["first", "poison"], { messageGroup: "a" });
  const seen = await f.pushed({ accepts: ({ body }) => `${body}` !== "poison" });
  assert.equal(`${(await f.deadLetter()).body}`, "poison");
  await f.send(["last"], { messageGroup: "a" });
  await becomes(() => bodies(seen), ["first", "poison", "poison", "poison", "last"]);
};
