"""Standard input and output, and other descriptors."""

from harness import script

script("streams/kept-apart", "out|err", r"""
node -e 'console.log("out");console.error("err")' >o 2>e; echo "$(<o)|$(<e)" """)
script("streams/binary-round-trip", "same", r"""
head -c 20000000 /dev/urandom > in; cat in | node -e 'process.stdin.pipe(process.stdout)' | cmp -s - in && echo same""")
script("streams/dialogue", "ONE TWO", r"""
coproc node -e 'process.stdin.on("data",d=>process.stdout.write(d.toString().toUpperCase()))'
echo one >&"${COPROC[1]}"; read -rt30 a <&"${COPROC[0]}"; echo two >&"${COPROC[1]}"; read -rt30 b <&"${COPROC[0]}"; echo $a $b""")
script("streams/stdin-left-open", "done", r"""
mkfifo f; exec 7<>f; node -p '"done"' <&7""")
# These readers wait for longer than dual waits for anything, so a time-out that drops output shows here.
script("streams/slow-reader", "600000", r"""
node -e 'process.stdout.write("x".repeat(6e5))' | { sleep 4; wc -c; }""")
script("streams/slow-reader-gets-the-tail", "0", r"""
for n in $(seq 1150000 20000 1450000); do
  node -e "process.stdout.write('x'.repeat($n))" | { sleep 6; [ "$(wc -c)" = "$n" ] || echo "$n"; } &
done | wc -l""", needs="stream")
script("streams/reader-leaves", "y gone", r"""
echo $(timeout 30 bash -c 'node -e "$BEAT;setInterval(()=>process.stdout.write(\"y\\n\"),5)" | head -1' || echo hung) $(stops)""", needs="stream")
script("streams/merged-order", "same", r"""
node -e 'for(i=0;i<400;i++)require("fs").writeSync(1+i%2,i+"\n")' >both 2>&1; seq 0 399 | cmp -s - both && echo same""", needs="stream")
script("streams/unread-stdin-stays", "a b c", r"""
echo $(printf 'a\nb\nc\n' | while read -r x; do node -p "'$x'"; done)""", needs="stream")
script("streams/process-substitution", "hello", r"""
node -p 'require("fs").readFileSync(process.argv[1],"utf8")' <(echo hello)""", needs="stream")
script("streams/extra-descriptor", "three", r"""
node -e 'require("fs").writeSync(3,"three")' 3>f; cat f""", needs="stream")
script("streams/file-open-both-ways", "three", r"""
node -e 'require("fs").writeSync(3,"three")' 3<>f; cat f""", needs="stream")
script("streams/closing-stdout-early-is-seen", "closed", r"""
node -e "$BEAT;require('fs').closeSync(1)" | { timeout 30 cat && echo closed; kill -KILL 0; }""", needs="stream")
script("streams/child-writes-after-the-command-ends", "ended late", r"""
{ node -e 'require("child_process").spawn("sh",["-c","while [ ! -e go ]; do sleep .1; done; sleep 2.5; echo late"],{stdio:"inherit"}).unref()'
  echo ended; : >go; } | xargs""", needs="stream")
script("streams/control-bytes-first", "01 02 00 61", r"""
node -e 'process.stdout.write("\x01\x02\x00a")' | od -An -tx1""")
script("streams/full-disk-is-a-failure", "failed", r"""
node -e 'require("fs").writeSync(1,"x")' >/dev/full || echo failed""")
