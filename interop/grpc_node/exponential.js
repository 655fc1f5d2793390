// A group with an exponential backoff, which is the only kind that the client follows.

/** @import {Scenario} from "./fixture" */

const assert = require("node:assert/strict");
const { becomes } = require("./check");
const { errand } = require("./harness");
const { bodies } = require("./receiving");

/** @type {Scenario} */
exports.orderedMessageIsRetriedInPlaceAndThenGivenUp = async (f) => {
  await f.create("FIFO");
  await errand("create_exponential_group", { name: f.group, retries: 2 });
  await f.send(["poison", "next"], { messageGroup: "a" });
  const seen = await f.pushed({ accepts: ({ body }) => `${body}` === "next" });
  await becomes(() => bodies(seen), ["poison", "poison", "poison", "next"]);
  assert.equal(`${(await f.deadLetter()).body}`, "poison");
};
