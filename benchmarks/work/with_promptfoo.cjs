// Evaluates promptfoo.json through promptfoo's Node API for each line on stdin, and answers as forking.py does.
const { readFileSync, writeFileSync } = require("node:fs");

const realNow = Date.now;
let aheadMs = 0;
Date.now = () => realNow() + aheadMs;
const answer = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);
const promptfoo = require("promptfoo");

(async () => {
  for await (const line of require("node:readline").createInterface({ input: process.stdin })) {
    const job = JSON.parse(line);
    const before = process.cpuUsage();
    aheadMs = job.ahead_s * 1000;
    let status = 1;
    try {
      const suite = JSON.parse(readFileSync("promptfoo.json", "utf8"));
      const run = await promptfoo.evaluate(suite, { cache: true, maxConcurrency: 50, showProgressBar: false });
      const { successes, failures, errors } = (await run.toEvaluateSummary()).stats;
      const rate = (100 * successes) / (successes + failures + errors);
      status = rate >= Number(process.env.PROMPTFOO_PASS_RATE_THRESHOLD) ? 0 : 100;
      writeFileSync(`${job.log}.out`, `${successes} passed, ${failures} failed, ${errors} errors\n`);
    } catch (error) {
      writeFileSync(`${job.log}.out`, String(error.stack));
    }
    const { user, system } = process.cpuUsage(before);
    answer(`${JSON.stringify([status, (user + system) / 1e6])}\n`);
  }
  process.exit(0);
})();
