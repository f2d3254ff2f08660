// Runs npm against a registry on this loopback that has one package, /offline/package.tgz.
const { spawn } = require("node:child_process");
const { readFileSync } = require("node:fs");

const manifest = require("/offline/package/package.json");
const server = require("node:http").createServer((request, response) => {
  if (request.url.endsWith(".tgz")) return response.end(readFileSync("/offline/package.tgz"));
  const dist = { tarball: `http://${request.headers.host}/package.tgz` };
  response.end(JSON.stringify({ name: manifest.name, versions: { [manifest.version]: { ...manifest, dist } } }));
});
server.listen(0, "127.0.0.1", () => {
  const flags = [`--registry=http://127.0.0.1:${server.address().port}`, "--offline=false", "--no-audit"];
  const argv = ["/opt/npm/bin/npm-cli.js", ...process.argv.slice(2), ...flags];
  spawn(process.execPath, argv, { stdio: "inherit" }).on("exit", (code) => process.exit(code ?? 1));
});
