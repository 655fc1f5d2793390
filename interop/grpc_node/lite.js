// Lite topics, which Sprocket does not have.

/** @import {Scenario} from "./fixture" */

const assert = require("node:assert/strict");
const { ConsumeResult, LitePushConsumerImpl } = require("rocketmq-client-nodejs");

// The words on their own, because the topic's name has one of them too.
const UNSUPPORTED = /response-code=50[15]00\].*\blite topics?\b/i;
// The client goes by the types that the route accepts, if it is told to.
const NOT_ACCEPTED = /type not match.*actualMessageType=5/;

/** @type {Scenario} */
exports.liteMessageIsRefused = async (f) => {
  await f.create();
  await assert.rejects(f.send(["lite"], { liteTopic: "session-1" }), ({ message }) =>
    [UNSUPPORTED, NOT_ACCEPTED].some((pattern) => pattern.test(message)),
  );
};

/** @type {Scenario} */
exports.liteSubscriptionIsRefused = async (f) => {
  await f.create();
  const messageListener = { consume: async () => ConsumeResult.SUCCESS };
  const subscribing = { consumerGroup: f.group, bindTopic: f.topic, subscriptions: new Map(), messageListener };
  const starting = f.start(new LitePushConsumerImpl({ ...f.options, ...subscribing }));
  await assert.rejects(
    starting.then((consumer) => consumer.subscribeLite("session-1")),
    UNSUPPORTED,
  );
};
