// Assertions, one of which waits.

const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { isDeepStrictEqual } = require("node:util");

// How long anything may take. Only a failing scenario waits this long.
const PATIENCE_MILLIS = 60_000;

/** @type {(actual: () => unknown, expected: unknown) => Promise<void>} */
exports.becomes = async (actual, expected) => {
  const deadline = Date.now() + PATIENCE_MILLIS;
  let last = await actual();
  while (!isDeepStrictEqual(last, expected) && Date.now() < deadline) {
    await sleep(100);
    last = await actual();
  }
  assert.deepEqual(last, expected);
};

/** @type {(time: number) => void} */
exports.notBefore = (time) => assert.ok(Date.now() >= time, `${time - Date.now()} ms early`);

/**
 * The call fails with this status, which a failed start-up has among its causes.
 * @type {(call: Promise<unknown>, code: number) => Promise<void>}
 */
exports.refused = (call, code) =>
  assert.rejects(call, (/** @type {any} */ error) => {
    let root = error;
    while (root.cause) root = root.cause;
    assert.equal(root.code, code, `expected ${code}, got ${root.stack}`);
    return true;
  });

/** @type {(actual: any, expected: any, fields: string[]) => void} */
exports.sameFields = (actual, expected, fields) => {
  for (const field of fields) assert.deepEqual({ [field]: actual[field] }, { [field]: expected[field] });
};
