// node browse.js URL DIRECTORY URL DIRECTORY: uses two worktrees of app.js in one Chromium, and prints what it sees.
const fs = require('fs'), [urlA, directoryA, urlB, directoryB] = process.argv.slice(2)
// Chromium's own requests go to a proxy that is not there. Those to localhost never use one.
const flags = ['--headless', '--no-sandbox', '--disable-gpu', '--remote-debugging-pipe', '--user-data-dir=profile',
  '--disable-background-networking', '--disable-component-update', '--proxy-server=127.0.0.1:1', '--no-first-run']
const chromium = require('child_process').spawn('chromium', flags, { stdio: ['ignore', 'ignore', 'ignore', 'pipe', 'pipe'] })
const waiting = []
let unread = ''
chromium.stdio[4].on('data', bytes => {
  const messages = (unread + bytes).split('\0')
  unread = messages.pop()
  for (const message of messages.map(text => JSON.parse(text))) waiting[message.id]?.(message.result)
})
const call = (method, params, sessionId) => new Promise(resolve =>
  chromium.stdio[3].write(JSON.stringify({ id: waiting.push(resolve) - 1, method, params, sessionId }) + '\0'))

async function open(url) {
  const { targetId } = await call('Target.createTarget', { url })
  const { sessionId } = await call('Target.attachToTarget', { targetId, flatten: true })
  return async expression => (await call('Runtime.evaluate', { expression, awaitPromise: true }, sessionId))?.result.value
}

async function title(tab, version) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await new Promise(go => setTimeout(go, 50))) {
    const text = await tab('document.title')
    if (text?.includes(` ${version} `)) return text
  }
  return `no ${version} in: ${await tab('document.documentElement.outerHTML')}`
}

(async () => {
  const a = await open(`${urlA}/login`)
  console.log(await title(a, 'v1'))
  const b = await open(`${urlB}/login`)
  console.log(await title(b, 'v1'))
  await b('window.untouched = true')
  fs.writeFileSync(`${directoryA}/version`, 'v2')
  console.log(await title(a, 'v2'), await b('window.untouched'))
  fs.writeFileSync(`${directoryB}/version`, 'v3')
  console.log(await title(b, 'v3'))
  console.log(await a('api()'), await b('api()'), await a('api()'), await b('api()'))
  call('Browser.close')
})()
