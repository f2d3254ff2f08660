"""Which user and which machine a command believes it has."""

from harness import script

script("identity/hostname", "same", r"""
[ "$(node -p 'require("os").hostname()')" = "$(uname -n)" ] && echo same""")
script("identity/file-owner", "same", r"""
node -e 'require("fs").writeFileSync("f","")'; [ "$(stat -c %u:%g f)" = "$(id -u):$(id -g)" ] && echo same""")
script("identity/passwd-entry", "same", r"""
[ "$(node -p 'u=require("os").userInfo();u.username+u.homedir')" = "$(id -un)$(getent passwd "$(id -u)" | cut -d: -f6)" ] && echo same""")
script("identity/groups", "same", r"""
[ "$(node -p 'process.getgroups().join("\n")' | sort -un)" = "$(id -G | tr ' ' '\n' | sort -un)" ] && echo same""")
script("identity/orphans-are-reaped", "0", r"""
node -e 'fs=require("fs");pid=require("child_process").execSync("sleep 0.1 >/dev/null 2>&1 & echo $!").toString().trim()
n=0;setInterval(()=>{left=+fs.existsSync("/proc/"+pid);if(!left||++n>200){console.log(""+left);process.exit()}},100)'""")
