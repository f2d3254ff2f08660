"""A command at a terminal: keys, modes and job control."""

from harness import BEAT, Terminal, terminal

AWAIT_GO = "until [ -e go ]; do sleep .05; done"
UP_UNTIL_GO = "console.log('up');setInterval(()=>require('fs').existsSync('go')&&process.exit(),50)"


@terminal("tty/all-three-and-size", "true true true 100x30", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "console.log(`<${[0,1,2].map(require('tty').isatty).join(' ')} ${process.stdout.columns}x${process.stdout.rows}>`)")
    t.type("node a.js\n")
    return t.expect("<(.*?)>")


# Docker before 23 can size a bare exec's terminal only after the command has started.
@terminal("tty/size-arrives", "true true true 100x30")
def _(t: Terminal) -> str:
    report = "console.log(`<${[0,1,2].map(tty.isatty).join(' ')} ${o.columns}x${o.rows}>`)"
    t.write("a.js", f"tty=require('tty');(function look(){{o=new tty.WriteStream(1);o.columns?{report}:setTimeout(look,50)}})()")
    t.type("node a.js\n")
    return t.expect("<(.*?)>")


@terminal("tty/piped-stdout-is-clean", "66 61 6c 73 65 0a")
def _(t: Terminal) -> str:
    t.type("""node -p '""+require("tty").isatty(1)' | od -An -tx1\n""")
    return t.expect(r"\n ([0-9a-f ]+)\r")


@terminal("tty/redirected-stderr-stays-apart", "err", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "console.log('out');console.error('err')")
    t.type("node a.js 2>e; echo \"[$(<e)]\"\n")
    return t.expect(r"\n\[(.*?)\]")


@terminal("tty/piped-stdin-keeps-colour", "false true", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "console.log(`<${[0,1].map(require('tty').isatty).join(' ')}>`)")
    t.type("echo x | node a.js\n")
    return t.expect("<(.*?)>")


@terminal("tty/resize", "120x40")
def _(t: Terminal) -> str:
    t.write("a.js", "o=process.stdout;o.on('resize',()=>o.columns>100&&console.log(`<${o.columns}x${o.rows}>`));console.log('up');setTimeout(()=>0,6e4)")
    t.type("node a.js\n")
    t.expect("up")
    t.resize(40, 120)
    return t.expect("<(.*?)>")


@terminal("tty/ctrl-c-arrives-once", "1")
def _(t: Terminal) -> str:
    t.write("a.js", "n=0;process.on('SIGINT',()=>{n++;setTimeout(()=>{console.log(`<${n}>`);process.exit()},900)});console.log('up');setTimeout(()=>0,6e4)")
    t.type("node a.js\n")
    t.expect("up")
    t.type("\x03")
    return t.expect("<(.*?)>")


@terminal("tty/raw-keys", "10 11 03", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "process.stdin.setRawMode(true).on('data',d=>console.log(`<${d.toString('hex')}>`));console.log('up');setTimeout(process.exit,6e4)")
    t.type("node a.js\n")
    t.expect("up")
    seen = []
    for key in "\x10\x11\x03":
        t.type(key)
        seen.append(t.expect("<(.*?)>"))
    return " ".join(seen)


@terminal("tty/password-prompt", "secret")
def _(t: Terminal) -> str:
    t.write("a.js", "fs=require('fs');f=fs.openSync('/dev/tty','r+');fs.writeSync(f,'pass:');b=Buffer.alloc(9);console.log(`<${b.toString('utf8',0,fs.readSync(f,b)).trim()}>`)")
    t.type("node a.js\n")
    t.expect("pass:")
    t.type("secret\n")
    return t.expect("<(.*?)>")


@terminal("tty/modes-restored", "same")
def _(t: Terminal) -> str:
    t.type("""a=$(stty -g); node -e 'process.exit(3)'; [ "$a" = "$(stty -g)" ] && echo "<$(echo same)>"\n""")
    return t.expect(r"\n<(.*?)>")


@terminal("tty/ctrl-z-then-fg", "stopped resumed", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", BEAT + "process.stdin.on('data',()=>{console.log('resumed');process.exit()});console.log('up')")
    t.type("node a.js\n")
    t.expect("up")
    t.type("\x1a")
    t.expect("Stopped")
    state = "stopped" if t.beat_stops() else "running"
    t.type("fg\n")
    t.await_beat()
    t.type("x\n")
    return f"{state} {t.expect('resumed')}"


@terminal("tty/background-job-runs", "finished", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "setTimeout(()=>console.log('finished'),700)")
    t.type("node a.js &\n")
    t.type("true\n")
    return t.expect("finished")


@terminal("tty/background-job-leaves-the-keyboard", "mine", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "fs=require('fs');fs.writeFileSync('up','1');fs.readSync(0,Buffer.alloc(99))")
    t.type(f"node a.js & {AWAIT_GO}; read -r x; kill -KILL $!; echo \"<$x>\"\n")
    t.await_file("up")
    t.type("mine\n")
    t.leave_time_to_steal_keys()
    t.write("go", "")
    return t.expect(r"\n<(.*?)>")


@terminal("tty/closing-it-ends-the-command", "gone", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", BEAT + "console.log('up')")
    t.type("node a.js\n")
    t.expect("up")
    t.hang_up()
    return "gone" if t.beat_stops() else "alive"


@terminal("tty/keys-typed-ahead-stay-for-the-shell", "42", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", UP_UNTIL_GO)
    t.type("node a.js\n")
    t.expect("up")
    t.type("echo \"<$((6*7))>\"\n")
    t.leave_time_to_steal_keys()
    t.write("go", "")
    return t.expect(r"<(\d+)>")


@terminal("tty/line-is-echoed-once", repr("\r\none\r\n<one>\r\ntwo\r\n"), needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "process.stdin.on('data',d=>console.log(`<${d}`.trim()+'>'));console.log('up')")
    t.type("node a.js\n")
    t.expect("up")
    t.type("one\n")
    seen = t.expect(".*<one>\r\n")
    t.type("two\n")
    return repr(seen + t.expect("(.*?)<two>"))


@terminal("tty/ctrl-d-ends-input", "4")
def _(t: Terminal) -> str:
    t.write("a.js", "console.log('up');console.log(`<${require('fs').readFileSync(0).length}>`)")
    t.type("node a.js\n")
    t.expect("up")
    t.type("abc\n\x04")
    return t.expect(r"<(\d+)>")


@terminal("tty/child-of-the-command-reads", "hi", needs="stream")
def _(t: Terminal) -> str:
    t.write("b.js", "setTimeout(()=>process.stdin.on('data',d=>{console.log(`<${d}`.trim()+'>');process.exit()}),600);console.log('up')")
    t.write("a.js", "process.on('SIGTTIN',()=>0);require('child_process').spawn('node',['b.js'],{stdio:'inherit'})")
    t.type("node a.js\n")
    t.expect("up")
    t.type("hi\n")
    return t.expect("<(.*?)>")


@terminal("tty/hidden-input-is-not-echoed", repr("<secret>"))
def _(t: Terminal) -> str:
    t.write("a.js", "require('child_process').execSync('stty -echo; printf pass:; read x; stty echo; echo \"<$x>\"',{stdio:'inherit'})")
    t.type("node a.js\n")
    t.expect("pass:")
    t.type("secret\n")
    return repr(t.expect(".*?>"))


@terminal("tty/ctrl-c-ends-the-callers-loop", "130", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "console.log('up');setTimeout(()=>0,6e4)")
    t.type("bash -c 'for n in 1 2 3; do node a.js; done'\n")
    t.expect("up")
    t.type("\x03")
    t.expect("READY> ")
    t.type("echo \"<$?>\"\n")
    return t.expect(r"<(\d+)>")


@terminal("tty/pager-gets-the-keys", "mine", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "console.log('up');setTimeout(()=>0,6e4)")
    t.type(f"node a.js | {{ head -1; {AWAIT_GO}; read -r x </dev/tty; echo \"<$x>\"; }}\n")
    t.expect("\nup")
    t.type("mine\n")
    t.leave_time_to_steal_keys()
    t.write("go", "")
    return t.expect(r"\n<(.*?)>")


@terminal("tty/line-ends-are-not-doubled", repr("a\r\nb\r\n"))
def _(t: Terminal) -> str:
    t.write("a.js", "console.log('<a\\nb\\n>')")
    t.type("node a.js\n")
    return repr(t.expect("<(.*?)>"))


@terminal("tty/is-in-the-foreground", "true")
def _(t: Terminal) -> str:
    t.write("a.js", "f=require('fs').readFileSync('/proc/self/stat','utf8').split(' ');console.log(`<${f[4]==f[7]}>`)")
    t.type("node a.js\n")
    return t.expect("<(.*?)>")


@terminal("tty/background-reader-stops-then-fg", "hi", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "b=Buffer.alloc(9);console.log(`<${b.toString('utf8',0,require('fs').readSync(0,b)).trim()}>`)")
    t.type("set -b; node a.js &\n")
    t.expect("Stopped")
    t.type("fg\n")
    t.expect("a.js\r\n")
    t.type("hi\n")
    return t.expect("<(.*?)>")


@terminal("tty/ctrl-z-then-bg-then-fg", "hi", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", BEAT + "setInterval(()=>require('fs').existsSync('go')&&process.stdin.on('data',d=>{console.log(`<${d}`.trim()+'>');process.exit()}),300);console.log('up')")
    t.type("node a.js\n")
    t.expect("up")
    t.type("\x1a")
    t.expect("Stopped")
    t.type("bg\n")
    t.expect("&")
    t.await_beat()
    t.type("fg\n")
    t.expect("fg\r\nnode a.js")
    t.write("go", "")
    t.type("hi\n")
    return t.expect("<(.*?)>")


@terminal("tty/modes-restored-after-a-signal-in-raw-mode", "same")
def _(t: Terminal) -> str:
    t.write("a.js", "process.stdin.setRawMode(true);console.log('up');setTimeout(()=>0,6e4)")
    t.write("s", 'a=$(stty -g); node a.js </dev/tty & ' + AWAIT_GO + '; kill $!; wait; [ "$a" = "$(stty -g)" ] && echo "<same>"')
    t.type("bash s\n")
    t.expect("up")
    t.write("go", "")
    return t.expect("<(.*?)>")


@terminal("tty/large-paste-arrives-whole", "200000", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "n=0;process.stdin.setRawMode(true).on('data',d=>{n+=d.length;if(d.includes('!')){console.log(`<${n-1}>`);process.exit()}});console.log('up')")
    t.type("node a.js\n")
    t.expect("up")
    for _ in range(200):
        t.type("x" * 1000)
    t.type("!")
    return t.expect(r"<(\d+)>")


@terminal("tty/shell-inside-has-job-control", "Stopped back", needs="stream")
def _(t: Terminal) -> str:
    t.write("a.js", "require('child_process').spawnSync('sh',['-i'],{stdio:'inherit',env:{...process.env,PS1:'INNER> '}})")
    t.type("node a.js\n")
    t.expect("INNER> ")
    t.type("sh -c 'echo u$0; exec sleep 99' p\n")
    t.expect("\nup")
    t.type("\x1a")
    stopped = t.expect("Stopped")
    t.expect("INNER> ")
    t.type("kill -KILL %1; echo b''ack\n")
    return f"{stopped} {t.expect('back')}"
