"""Callers that are not an interactive shell reach the same `node`."""

from harness import script

script("reach/shebang", "same", r"""
printf '#!/usr/bin/env node\nconsole.log(require("fs").readlinkSync("/proc/self/ns/mnt"))\n' > tool; chmod +x tool
[ "$(./tool)" = "$(node tool)" ] && echo same""")
script("reach/make", "same", r"""
echo 'console.log(require("fs").readlinkSync("/proc/self/ns/mnt"))' > ns.js
printf 'all:\n\t@node ns.js\n' > Makefile
[ "$(make -s)" = "$(node ns.js)" ] && echo same""")
script("reach/nested-call", "inner", r"""
node -e 'require("child_process").execFileSync("node",["-p","`inner`"],{stdio:"inherit"})'""")
script("reach/workspace-dir-on-path", "local tool", r"""
mkdir bin; printf '#!/bin/sh\necho local tool\n' > bin/mine; chmod +x bin/mine
PATH="$PWD/bin:$PATH" node -e 'require("child_process").execSync("mine",{stdio:"inherit"})'""")
