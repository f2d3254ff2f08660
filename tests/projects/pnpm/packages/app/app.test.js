const assert = require("node:assert");
const { existsSync } = require("node:fs");

assert.strictEqual(require("greeting")("you"), "hello, you");
assert.ok(existsSync("/.dual-runtime"));
console.log("passed in the container");
