"""Which processes a signal reaches, and what it does to them."""

from harness import script

for name in ("TERM", "INT", "HUP", "USR2"):
    script(f"signals/{name}-is-handled", "caught 7", rf"""
set -m; node -e "$BEAT;process.on('SIG{name}',()=>{{console.log('caught');process.exit(7)}})" >o & await beat
kill -{name} $!; wait $!; code=$?; echo $(<o) $code""", needs="stream")
# SIGALRM tells `timeout` that its time is up.
script("signals/timeout", "124 gone", r"""
timeout 99 bash -c 'node -e "$BEAT"' & await beat; kill -ALRM $!; wait $!; echo $? $(stops)""", needs="stream")
script("signals/KILL-leaves-no-orphan", "gone", r"""
node -e "$BEAT" & await beat; kill -KILL $!; stops""", needs="stream")
script("signals/group-kill-takes-children", "gone", r"""
set -m; node -e 'require("child_process").spawn("node",["-e",process.argv[1]],{stdio:"ignore"})' "$BEAT" & await beat
kill -KILL -- -$!; stops""", needs="stream")
script("signals/daemon-outlives-its-starter", "alive", r"""
node -e 'require("child_process").spawn("node",["-e",process.argv[1]],{stdio:"ignore",detached:true}).unref()' "$BEAT"
await beat; goes_on""")

# A parent and its child write down each SIGUSR2. `receivers` gives a stray signal time to arrive, and then lists them.
PARENT = r"""
echo 'fs=require("fs");process.on("SIGUSR2",()=>fs.appendFileSync("got",process.argv[2]+"\n"));t=setInterval(()=>fs.existsSync("stop")&&clearInterval(t),50)
if(process.argv[2]=="parent")require("child_process").spawn("node",[__filename,"child"]);else fs.writeFileSync("up","1")' >a.js
receivers() { await got; sleep .5; : >stop; wait; sort got | xargs; }
set -m; node a.js parent & await up
"""
script("signals/to-the-pid-spares-children", "parent", PARENT + "kill -USR2 $!; receivers", needs="stream")
script("signals/to-the-group-reaches-children", "child parent", PARENT + "kill -USR2 -- -$!; receivers", needs="stream")

# A parent that SIGTERM ends, and a child that only writes it down. The child may leave its parent's session. `$tree` has
# the parent's descendants, and is made after the 60 ms in which dual takes every signal for one to the group.
FAMILY = r"""
below() { for pid in $(grep -ls "^PPid:.$1$" /proc/[0-9]*/status | cut -d/ -f3); do echo $pid; below $pid; done; }
CHILD="process.on('SIGTERM',()=>require('fs').appendFileSync('got','TERM'));$BEAT"
set -m; node -e 'require("child_process").spawn("node",["-e",process.argv[1]],{stdio:"ignore",detached:%s})' "$CHILD" &
await beat; sleep .3; tree=$(below $!)
"""
# This is how Claude Code stops a task.
script("signals/to-the-tree-reaches-a-detached-child", "TERM gone", FAMILY % "true" + r"""
kill -- -$! $! $tree; wait; await got; kill -KILL $tree; echo $(<got) $(stops)""", needs="stream")
script("signals/tree-kill-takes-a-detached-child", "gone", FAMILY % "true" + "kill -KILL $! $tree; stops", needs="stream")
script("signals/group-kill-spares-a-detached-child", "alive", FAMILY % "true" + "kill -KILL -- -$!; goes_on", needs="stream")
script("signals/group-kill-takes-what-survived-TERM", "TERM gone", FAMILY % "false" + r"""
kill -- -$!; wait; await got; kill -KILL -- -$!; echo $(<got) $(stops)""", needs="stream")

script("signals/not-delayed-by-a-stalled-pipe", "143", r"""
mkfifo f; exec 7<>f
node -e 'fs=require("fs");fs.writeFileSync("up","1");for(;;)fs.writeSync(1,Buffer.alloc(65536))' >f & await up; sleep .7
kill $!; wait $!; echo $?""", needs="stream")
script("signals/KILL-from-inside", "-9", r"""
python3 -c 'import subprocess as s; print(s.run(["node","-e","process.kill(process.pid,`SIGKILL`)"]).returncode)'""", needs="stream")
script("signals/continued-by-another-process", "went on", r"""
node -e 'waker=require("child_process").spawn("sh",["-c","while sleep .7; do kill -CONT "+process.pid+" || exit; done"],{stdio:"ignore"})
process.kill(process.pid,"SIGSTOP");console.log("went on");waker.kill()'""")
script("signals/stop-and-continue", "gone alive", r"""
set -m; node -e "$BEAT" & await beat; kill -TSTP $!; a=$(stops); kill -CONT $!; b=$(goes_on); kill -KILL $!; echo $a $b""", needs="stream")
