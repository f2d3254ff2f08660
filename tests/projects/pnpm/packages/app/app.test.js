const assert = require("node:assert");
const { readFileSync } = require("node:fs");

assert.strictEqual(require("greeting")("you"), "hello, you");
assert.strictEqual(readFileSync("/proc/1/comm", "utf8").trim(), "dual");
console.log("passed in the container");
