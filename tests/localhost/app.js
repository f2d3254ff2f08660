// node app.js PORT API_PORT: a web app with a login, an API on a port of its own, and live reload.
const { createServer } = require('http'), crypto = require('crypto'), fs = require('fs')
const name = process.env.DUAL_WORKSPACE, [port, api] = process.argv.slice(2), session = crypto.randomUUID()

createServer((request, response) => {
  if (request.url == '/login') return response.writeHead(302, { 'Set-Cookie': `session=${session}`, Location: '/' }).end()
  const user = request.headers.cookie == `session=${session}` ? 'logged-in' : 'logged-out'
  response.writeHead(200, { 'Content-Type': 'text/html' }).end(`<script>
    const reload = new WebSocket('ws://' + location.host)
    reload.onmessage = () => location.reload()
    reload.onopen = async () => {
      window.api = async () => (await fetch('http://localhost:${api}/', { cache: 'no-store' })).text()
      document.title = '${name} ${user} ${fs.readFileSync('version', 'utf8').trim()} ' + await api()
    }
  </script>`)
}).on('upgrade', (request, socket) => {
  const key = request.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11'
  const accept = crypto.createHash('sha1').update(key).digest('base64')
  socket.write(`HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`)
  fs.watchFile('version', { interval: 100 }, () => socket.write(Buffer.from([0x81, 0])))
  socket.on('error', () => {})
}).listen(+port, 'localhost')

createServer((_, response) => response.writeHead(200, { 'Access-Control-Allow-Origin': '*' }).end(`api-of-${name}`))
  .listen(+api, 'localhost')
