const assert = require("node:assert");
const { once } = require("node:events");
const fs = require("node:fs");
const { test } = require("node:test");
const server = require("../server.js");

test("the server says where it lives", async (context) => {
  await once(server.listen(0, "127.0.0.1"), "listening");
  context.after(() => server.close().closeAllConnections());
  const response = await fetch(`http://127.0.0.1:${server.address().port}`);
  assert.match(await response.text(), /^hello from \//);
});

test("these tests run in the workspace's container", () => {
  assert.ok(fs.existsSync("/.dual-runtime"));
});
