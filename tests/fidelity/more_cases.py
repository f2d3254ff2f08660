"""More of what a caller can observe: inheritance, the reach of signals, and job control."""

import time

from harness import BEAT, script, terminal

# What a command inherits.
script("inherit/limits", "77 0", r"""
ulimit -n 77; ulimit -c 0; node -e 'require("child_process").execSync("echo $(ulimit -Hn) $(ulimit -c)",{stdio:"inherit"})'""", needs="stream")
script("inherit/niceness", "5", r"""
a=$(node -p 'require("os").getPriority()'); echo $(( $(nice -n 5 node -p '""+require("os").getPriority()') - a ))""", needs="stream")
script("inherit/environment-bytes", "true", r"""
B=$'a\xffb' node -p 'require("fs").readFileSync("/proc/self/environ").includes(Buffer.from("423d61ff6200","hex"))'""", needs="stream")
script("inherit/three-hundred-descriptors", "300", r"""
for n in $(seq 10 309); do eval "exec $n>>f"; done
node -e 'for(n=10;n<310;n++)require("fs").writeSync(n,"x")'; wc -c <f""", needs="stream")
script("inherit/file-offset", "second", r"""
printf 'first\nsecond\n' >f; { node -e 'require("fs").readSync(0,Buffer.alloc(6))'; cat; } <f""", needs="stream")
script("inherit/ipc-channel", "pong", r"""
python3 -c '
import os, socket, subprocess
ours, theirs = socket.socketpair()
env = {**os.environ, "NODE_CHANNEL_FD": str(theirs.fileno())}
subprocess.run(["node", "-e", "process.send(`pong`)"], env=env, pass_fds=[theirs.fileno()])
print(ours.recv(99).decode().strip().strip("\""))'""", needs="stream")

# Streams.
script("streams/named-process-substitution", "hello", r"""
node -p 'require("fs").readFileSync(process.argv[1],"utf8")' <(echo hello)""", needs="stream")
script("streams/file-open-both-ways", "three", r"""
node -e 'require("fs").writeSync(3,"three")' 3<>f; cat f""", needs="stream")
script("streams/closing-stdout-early-is-seen", "closed", r"""
node -e "$BEAT;require('fs').closeSync(1)" | { timeout 5 cat && echo closed; kill -KILL 0; }""", needs="stream")
script("streams/child-writes-after-the-command-ends", "ended late", r"""
{ node -e 'require("child_process").spawn("sh",["-c","while [ ! -e go ]; do sleep .1; done; sleep 2.5; echo late"],{stdio:"inherit"}).unref()'
  echo ended; : >go; } | xargs""", needs="stream")
script("streams/control-bytes-first", "01 02 00 61", r"""
node -e 'process.stdout.write("\x01\x02\x00a")' | od -An -tx1""")
script("streams/full-disk-is-a-failure", "failed", r"""
node -e 'require("fs").writeSync(1,"x")' >/dev/full || echo failed""")

# Whom a signal reaches.
PARENT = r"""
echo 'fs=require("fs");process.on("SIGUSR2",()=>fs.appendFileSync("got",process.argv[2]+"\n"));setTimeout(()=>0,2500)
if(process.argv[2]=="parent")require("child_process").spawn("node",[__filename,"child"]);else fs.writeFileSync("up","1")' >a.js
set -m; node a.js parent & await up; sleep .2
"""
script("signals/to-the-pid-spares-children", "parent", PARENT + "kill -USR2 $!; wait; sort got | xargs", needs="stream")
script("signals/to-the-group-reaches-children", "child parent", PARENT + "kill -USR2 -- -$!; wait; sort got | xargs", needs="stream")
script("signals/not-delayed-by-a-stalled-pipe", "143", r"""
mkfifo f; exec 7<>f
node -e 'fs=require("fs");fs.writeFileSync("up","1");for(;;)fs.writeSync(1,Buffer.alloc(65536))' >f & await up; sleep .7
kill $!; wait $!; echo $?""", needs="stream")
script("signals/KILL-from-inside", "-9", r"""
python3 -c 'import subprocess as s; print(s.run(["node","-e","process.kill(process.pid,`SIGKILL`)"]).returncode)'""", needs="stream")
script("signals/continued-by-another-process", "went on", r"""
node -e 'require("child_process").spawn("sh",["-c","sleep .7; kill -CONT "+process.pid]);process.kill(process.pid,"SIGSTOP");console.log("went on")'""")
script("signals/stop-and-continue", "gone alive", r"""
set -m; node -e "$BEAT" & await beat; kill -TSTP $!; a=$(beating); kill -CONT $!; sleep .3; : >beat; await beat; kill -KILL $!; echo $a alive""", needs="stream")


@terminal("tty/keys-typed-ahead-stay-for-the-shell", "42", needs="stream")
def _(t):
    t.write("a.js", "console.log('up');setTimeout(()=>0,1200)")
    t.type("node a.js\n")
    t.expect("up")
    t.type("echo \"<$((6*7))>\"\n")
    return t.expect(r"<(\d+)>")


@terminal("tty/line-is-echoed-once", repr("\r\none\r\n<one>\r\ntwo\r\n"), needs="stream")
def _(t):
    t.write("a.js", "process.stdin.on('data',d=>console.log(`<${d}`.trim()+'>'));console.log('up')")
    t.type("node a.js\n")
    t.expect("up")
    t.type("one\n")
    seen = t.expect(".*<one>\r\n")
    t.type("two\n")
    return repr(seen + t.expect("(.*?)<two>"))


@terminal("tty/ctrl-d-ends-input", "4")
def _(t):
    t.write("a.js", "console.log('up');console.log(`<${require('fs').readFileSync(0).length}>`)")
    t.type("node a.js\n")
    t.expect("up")
    t.type("abc\n\x04")
    return t.expect(r"<(\d+)>")


@terminal("tty/child-of-the-command-reads", "hi", needs="stream")
def _(t):
    t.write("b.js", "setTimeout(()=>process.stdin.on('data',d=>{console.log(`<${d}`.trim()+'>');process.exit()}),600);console.log('up')")
    t.write("a.js", "process.on('SIGTTIN',()=>0);require('child_process').spawn('node',['b.js'],{stdio:'inherit'})")
    t.type("node a.js\n")
    t.expect("up")
    t.type("hi\n")
    return t.expect("<(.*?)>")


@terminal("tty/hidden-input-is-not-echoed", repr("<secret>"))
def _(t):
    t.write("a.js", "require('child_process').execSync('stty -echo; printf pass:; read x; stty echo; echo \"<$x>\"',{stdio:'inherit'})")
    t.type("node a.js\n")
    t.expect("pass:")
    t.type("secret\n")
    return repr(t.expect(".*>"))


@terminal("tty/ctrl-c-ends-the-callers-loop", "130", needs="stream")
def _(t):
    t.write("a.js", "console.log('up');setTimeout(()=>0,8e3)")
    t.type("bash -c 'for n in 1 2 3; do node a.js; done'\n")
    t.expect("up")
    t.type("\x03")
    t.expect("READY> ")
    t.type("echo \"<$?>\"\n")
    return t.expect(r"<(\d+)>")


@terminal("tty/pager-gets-the-keys", "mine", needs="stream")
def _(t):
    t.write("a.js", "console.log('up');setTimeout(()=>0,2e3)")
    t.type("node a.js | { head -1; sleep .8; read -r x </dev/tty; echo \"<$x>\"; }\n")
    t.expect("\nup")
    t.type("mine\n")
    return t.expect(r"\n<(.*?)>")


@terminal("tty/line-ends-are-not-doubled", repr("a\r\nb\r\n"))
def _(t):
    t.write("a.js", "console.log('<a\\nb\\n>')")
    t.type("node a.js\n")
    return repr(t.expect("<(.*?)>"))


@terminal("tty/is-in-the-foreground", "true")
def _(t):
    t.write("a.js", "f=require('fs').readFileSync('/proc/self/stat','utf8').split(' ');console.log(`<${f[4]==f[7]}>`)")
    t.type("node a.js\n")
    return t.expect("<(.*?)>")


@terminal("tty/background-reader-stops-then-fg", "hi", needs="stream")
def _(t):
    t.write("a.js", "b=Buffer.alloc(9);console.log(`<${b.toString('utf8',0,require('fs').readSync(0,b)).trim()}>`)")
    t.type("set -b; node a.js &\n")
    t.expect("Stopped")
    t.type("fg\n")
    t.expect("a.js\r\n")
    t.type("hi\n")
    return t.expect("<(.*?)>")


@terminal("tty/ctrl-z-then-bg-then-fg", "alive hi", needs="stream")
def _(t):
    t.write("a.js", BEAT + "setInterval(()=>require('fs').existsSync('go')&&process.stdin.on('data',d=>{console.log(`<${d}`.trim()+'>');process.exit()}),300);console.log('up')")
    t.type("node a.js\n")
    t.expect("up")
    t.type("\x1a")
    t.expect("Stopped")
    t.type("bg\n")
    t.expect("&")
    t.write("beat", "")
    time.sleep(0.7)
    state = "alive" if (t.cwd / "beat").read_text() else "stopped"
    t.type("fg\n")
    t.expect("fg\r\nnode a.js")
    t.write("go", "")
    t.type("hi\n")
    return f"{state} {t.expect('<(.*?)>')}"


@terminal("tty/modes-restored-after-a-signal-in-raw-mode", "same")
def _(t):
    t.write("a.js", "process.stdin.setRawMode(true);console.log('up');setTimeout(()=>0,8e3)")
    t.write("s", 'a=$(stty -g); node a.js </dev/tty & sleep 2; kill $!; wait; [ "$a" = "$(stty -g)" ] && echo "<same>"')
    t.type("bash s\n")
    return t.expect("<(.*?)>")


@terminal("tty/large-paste-arrives-whole", "200000", needs="stream")
def _(t):
    t.write("a.js", "n=0;process.stdin.setRawMode(true).on('data',d=>{n+=d.length;if(d.includes('!')){console.log(`<${n-1}>`);process.exit()}});console.log('up')")
    t.type("node a.js\n")
    t.expect("up")
    for _ in range(200):
        t.type("x" * 1000)
    t.type("!")
    return t.expect(r"<(\d+)>")


@terminal("tty/shell-inside-has-job-control", "Stopped back", needs="stream")
def _(t):
    t.write("a.js", "require('child_process').spawnSync('sh',['-i'],{stdio:'inherit',env:{...process.env,PS1:'INNER> '}})")
    t.type("node a.js\n")
    t.expect("INNER> ")
    t.type("sh -c 'echo u$0; exec sleep 9' p\n")
    t.expect("\nup")
    t.type("\x1a")
    stopped = t.expect("Stopped")
    t.expect("INNER> ")
    t.type("kill -KILL %1; echo b''ack\n")
    return f"{stopped} {t.expect('back')}"
