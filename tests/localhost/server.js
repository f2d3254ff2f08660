// node server.js PORT [ADDRESS]: a dev server that answers with its workspace's name.
const name = process.env.DUAL_WORKSPACE, [port, address] = process.argv.slice(2)
require('http').createServer({ keepAliveTimeout: 0 }, (request, response) => {
  if (request.url == '/events') {
    response.writeHead(200, { 'Content-Type': 'text/event-stream' }).write(`data: ${name}\n\n`)
  } else if (request.url == '/cut') {
    response.socket.write('HTTP/1.1 200 OK\r\n\r\nhalf', () => setTimeout(() => response.socket.resetAndDestroy(), 200))
  } else if (request.method == 'POST') {
    const hash = require('crypto').createHash('sha256')
    request.on('data', bytes => hash.update(bytes)).on('end', () => response.end(`${name} ${hash.digest('hex')}`))
  } else {
    setTimeout(() => response.end(name), request.url == '/slow' ? 300 : 0)
  }
}).on('upgrade', (_, socket) => {
  socket.write(`HTTP/1.1 101 OK\r\n\r\n${name} `)
  socket.pipe(socket)
}).listen({ port: +port, host: address, backlog: 4096 }, () => console.log('listening'))
