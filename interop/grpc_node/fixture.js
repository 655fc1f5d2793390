// One scenario's topic, group and clients. The clients keep their default settings.

/** @import {FilterExpression, MessageOptions, MessageView, ProducerOptions} from "rocketmq-client-nodejs" */

const { ConsumeResult, Producer, PushConsumer, SimpleConsumer } = require("rocketmq-client-nodejs");
const { becomes } = require("./check");
const { errand } = require("./harness");
const { take } = require("./receiving");

/** @typedef {{startup(): Promise<void>, shutdown(): Promise<void>}} Client */
/** @typedef {(f: Fixture) => Promise<void>} Scenario */

class Fixture {
  /** @type {Client[]} */
  #clients = [];
  /** @type {Producer | undefined} */
  #producer;

  /** @param {string} endpoints @param {string | null} account @param {string} topic */
  constructor(endpoints, account, topic) {
    this.topic = topic;
    this.group = `${topic}_group`;
    this.anonymous = { endpoints, namespace: "" };
    this.options = account ? this.signedAs(account) : this.anonymous;
  }

  /** @param {string} accessKey */
  signedAs(accessKey, accessSecret = `${accessKey}-secret`) {
    return { ...this.anonymous, sessionCredentials: { accessKey, accessSecret } };
  }

  /** The topic, and a group that delivers a message three times. */
  async create(type = "NORMAL", queues = 4) {
    await errand("create_topic", { name: this.topic, message_type: type, queues });
    await errand("create_group", { name: this.group, ordered: type === "FIFO", retries: 2 });
  }

  /** @template {Client} C @param {C} client */
  async start(client) {
    await client.startup();
    this.#clients.push(client);
    return client;
  }

  async shutDown() {
    await Promise.all(this.#clients.splice(0).map((client) => client.shutdown()));
  }

  /** The first call starts it. @param {ProducerOptions["checker"]} [checker] */
  async producer(checker) {
    this.#producer ??= await this.start(new Producer({ ...this.options, topic: this.topic, checker }));
    return this.#producer;
  }

  /** @param {FilterExpression | string} filter */
  consumer(filter = "*", topic = this.topic, consumerGroup = this.group) {
    const subscriptions = new Map([[topic, filter]]);
    return this.start(new SimpleConsumer({ ...this.options, consumerGroup, subscriptions }));
  }

  /**
   * Starts push consumers, and gives the list to which they add each delivery.
   * @param {{accepts?: (message: MessageView) => boolean, tags?: string, members?: number}} choices
   */
  async pushed({ accepts = () => true, tags = "*", members = 1 }) {
    /** @type {MessageView[]} */
    const seen = [];
    const consume = async (/** @type {MessageView} */ message) => {
      seen.push(message);
      return accepts(message) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
    };
    const subscribing = { consumerGroup: this.group, subscriptions: new Map([[this.topic, tags]]) };
    for (let member = 0; member < members; member++) {
      await this.start(new PushConsumer({ ...this.options, ...subscribing, messageListener: { consume } }));
    }
    return seen;
  }

  /** @param {string | Buffer} body @param {Partial<MessageOptions>} fields */
  message(body, fields = {}) {
    return { topic: this.topic, body: Buffer.from(body), ...fields };
  }

  /** @param {(string | Buffer)[]} bodies @param {Partial<MessageOptions>} fields */
  async send(bodies, fields = {}) {
    const producer = await this.producer();
    const receipts = [];
    for (const body of bodies) receipts.push(await producer.send(this.message(body, fields)));
    return receipts;
  }

  /** Waits for the group's only one. */
  async deadLetter() {
    const [topic, group] = [`%DLQ%${this.group}`, `${this.group}_dead`];
    await becomes(() => errand("has_route", { topic }), true);
    // Apache counts the deliveries so far against this group too.
    await errand("create_group", { name: group, retries: 16 });
    return (await take(await this.consumer("*", topic, group), 1))[0];
  }
}

module.exports = { Fixture };
