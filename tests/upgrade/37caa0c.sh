# shellcheck shell=bash
# What `fixture record` has the first release do. It starts in the user's `work` directory.

workspace() {
    mkdir "$1"
    printf 'image = "%s"\n%b\n' "$IMAGE" "${2:-}" >"$1/.dual.toml"
    (cd "$1" && dual trust)
}

../old/dual setup
printf 'version = 1\n[commands]\n"npm publish" = "block"\n[guard]\ndown = "allow"\n' >~/.dual/config.toml
dual hook claude --install
dual shim add make
npm publish || true

workspace app 'home = "private"\nanonymous_volumes = ["data"]\nsetup = "echo ran >> setups"\nextra_commands = ["cargo"]'
(cd app && dual run sh -c 'echo row > data/file; echo mine > ~/file')

# This release applied only some of these keys, and left it to the engine to name the volume.
mkdir dev
echo 'devcontainer = "d.json"' >dev/.dual.toml
cat >dev/d.json <<END
{"image": "$IMAGE", "mounts": ["type=volume,target=/data"], "runArgs": ["--hostname=box"], "workspaceFolder": "/app",
 "postCreateCommand": "echo created >> log", "postStartCommand": "echo started >> log"}
END
(cd dev && dual trust && dual up && docker exec -u 0 "$(docker ps -qlf "label=dual.workspace=$PWD")" sh -c 'echo row > /data/file')

# Its trust records list no mounts.
mkdir lib other
echo '{}' | tee lib/package.json >other/package.json
for name in linked linked-idle; do
    workspace $name
    echo '{"dependencies": {"lib": "file:../lib"}}' >$name/package.json
done
(cd linked && dual up)

workspace gone '[commands]\n"npm test" = "block"'
(cd gone && dual up && rm .dual.toml)

# It ignored this table, and showed no git logins.
workspace pod '[kubernetes]'
mkdir logins
printf '#!/bin/sh\necho username=me; echo password=secret\n' >../bin/git-credential-keys
chmod +x ../bin/git-credential-keys
git config --global credential.helper keys
(cd logins && git init -q --template= && git remote add origin https://example.invalid/a.git && touch .dual.toml && dual trust)

dual log --json >../expected/log
dual shim list >../expected/shims
