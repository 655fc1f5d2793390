// The lines that are exchanged with the harness, which answers in order.

const { createInterface } = require("node:readline");

const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

/** @type {(errand: string, values: object) => Promise<unknown>} */
exports.errand = async (errand, values) => {
  console.log(JSON.stringify({ errand, arguments: values }));
  return JSON.parse(String((await answers.next()).value));
};

/** @type {(scenario: string, failure: string | null) => void} */
exports.report = (scenario, failure) => console.log(JSON.stringify({ scenario, failure }));
