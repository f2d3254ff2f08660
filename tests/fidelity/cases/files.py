"""The working directory, and the files that a command makes."""

from harness import script

script("cwd/odd-name", "same", r"""
mkdir -p 'a b/é:c'; cd 'a b/é:c'; [ "$(node -p 'process.cwd()')" = "$(pwd -P)" ] && echo same""")
script("cwd/through-symlink", "true", r"""
mkdir real; ln -s real link; cd link; node -p 'process.cwd().endsWith("/real") && process.env.PWD.endsWith("/link")'""")
script("files/tmp-is-shared", "from the host", r"""
f=$(mktemp); echo from the host > "$f"; node -p 'require("fs").readFileSync(process.argv[1],"utf8")' "$f"; rm "$f" """)
script("files/umask", "640", r"""
umask 027; node -e 'require("fs").writeFileSync("f","")'; stat -c %a f""", needs="stream")
