// node grpc.js PORT: serves who.proto, and answers with its workspace's name. It sends its SETTINGS as soon as it accepts.
const name = Buffer.from(process.env.DUAL_WORKSPACE), reply = Buffer.from([0, 0, 0, 0, name.length + 2, 10, name.length, ...name])
require('http2').createServer().on('sessionError', () => {}).on('stream', stream => {
  stream.on('error', () => {}).resume().on('end', () => {
    if (stream.destroyed) return
    stream.respond({ ':status': 200, 'content-type': 'application/grpc' }, { waitForTrailers: true })
    stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': 0 })).end(reply)
  })
}).listen(+process.argv[2], () => console.log('listening'))
