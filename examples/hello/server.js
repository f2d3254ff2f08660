const http = require("node:http");
const greeting = require("greeting");

const server = http.createServer((request, response) => response.end(greeting(__dirname)));

// Bound to localhost, as most dev servers are. `ports` in .dual.toml brings it to the host.
if (require.main === module) {
  server.listen(3000, "127.0.0.1", () => console.log("listening on port 3000; `dual status` has the URL"));
}

module.exports = server;
