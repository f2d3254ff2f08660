"""What a command gets from its caller: arguments, environment, limits and descriptors."""

from harness import script

script("args/awkward", r'["","a b","\"q\"","$HOME","*","x\ny","é✓","--help","-e"]', r"""
echo 'console.log(JSON.stringify(process.argv.slice(2)))' > a.js
node a.js '' 'a b' '"q"' '$HOME' '*' $'x\ny' 'é✓' --help -e""")
script("args/not-utf8", "61ff62", r"""
node -e 'console.log(require("fs").readFileSync("/proc/self/cmdline").subarray(-4,-1).toString("hex"))' $'a\xffb'""", needs="stream")
script("args/twenty-thousand", "20000", r"""
echo 'console.log(process.argv.length-2)' > a.js; node a.js $(seq 20000)""")
script("env/forwarded", r'["production","","a=b c\nd","é"]', r"""
NODE_ENV=production EMPTY= ODD=$'a=b c\nd' UNI=é node -p 'e=process.env;JSON.stringify([e.NODE_ENV,e.EMPTY,e.ODD,e.UNI])'""")
script("env/does-not-stick", "undefined", r"""
ONCE=1 node -e 0; node -p process.env.ONCE""")
script("env/home", "same", r"""
[ "$(node -p 'require("os").homedir()')" = "$HOME" ] && echo same""")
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
