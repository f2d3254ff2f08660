"""How a command ends, as its caller sees it."""

from harness import script

script("exit/codes", "0 1 42 125 127 137 255", r"""
echo $(for n in 0 1 42 125 127 137 255; do node -e "process.exit($n)"; echo $?; done)""")
script("exit/137-is-not-a-signal", "137", r"""
python3 -c 'import subprocess as s; print(s.run(["node","-e","process.exit(137)"]).returncode)'""")
script("exit/death-by-signal", "-15", r"""
python3 -c 'import subprocess as s; print(s.run(["node","-e","process.kill(process.pid);setTimeout(()=>0,3e4)"]).returncode)'""", needs="stream")
