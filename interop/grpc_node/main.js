// `node main.js PLAN` plays the plan's scenarios at once. The harness's grpc/_program.py is the other end.

const { inspect } = require("node:util");
const { Fixture } = require("./fixture");
const harness = require("./harness");

// The client's start-up has no time limit of its own.
const SCENARIO_MILLIS = 150_000;

const plan = JSON.parse(process.argv[2]);

/** @param {{name: string, file: string, function: string, topic: string}} scenario */
async function play(scenario) {
  const fixture = new Fixture(plan.endpoint, plan.account, scenario.topic);
  const played = require(`./${scenario.file}`)[scenario.function](fixture);
  const overdue = new Promise((_, reject) => setTimeout(reject, SCENARIO_MILLIS, "it never ended"));
  try {
    await Promise.race([played.then(() => fixture.shutDown()), overdue]);
    harness.report(scenario.name, null);
  } catch (error) {
    harness.report(scenario.name, inspect(error));
  }
}

// A failed scenario's clients are still running.
Promise.all(plan.scenarios.map(play)).then(() => process.stdout.write("", () => process.exit()));
