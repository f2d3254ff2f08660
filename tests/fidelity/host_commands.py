"""For a workspace in which `node` is a host command, and whose image has its own in /usr/local/bin."""

from harness import Terminal, terminal

# This program looks at its input only every 20 ms, so it misses a request for keys that is withdrawn at once.
BUSY = """setInterval(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20));
process.stdin.on('data', d => { console.log(`<${d}`.trim() + '>'); process.exit() }); console.log('up')"""


@terminal("tty/routed-child-of-a-host-command-reads", "one two three", needs="stream")
def _(t: Terminal) -> str:
    t.write("b.js", BUSY)
    t.write("a.js", "require('child_process').spawn('dual',['run','/usr/local/bin/node','b.js'],{stdio:'inherit'})")
    read = []
    for word in ("one", "two", "three"):
        t.type("node a.js\n")
        t.expect("up")
        t.type(f"{word}\n")
        read.append(t.expect("<(.*?)>"))
        t.expect("READY> ")
    return " ".join(read)
