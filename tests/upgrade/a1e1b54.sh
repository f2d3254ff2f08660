# shellcheck shell=bash
# What `fixture record` has that release do. It starts in the user's `work` directory.

../old/dual setup
mkdir -p ~/dotfiles ~/.docker/cli-plugins
ln -s /opt/dual-ci/bin/compose-5 ~/.docker/cli-plugins/docker-compose
printf 'version = 1\n[commands]\n"npm publish" = "block"\n[guard]\ndown = "allow"\nown = "allow"\n' >~/dotfiles/real.toml
ln -s real.toml ~/dotfiles/dual.toml
ln -s ~/dotfiles/dual.toml ~/.dual/config.toml
dual hook claude --install
dual shim add make
dual shim remove yarn
npm publish || true

# A repository with a stack, and a worktree of it.
mkdir fixture-shop
cd fixture-shop || exit
cat >.dual.toml <<END
image = "$IMAGE"
name = "store"
docker = "own"
home = "private"
anonymous_volumes = ["data"]
setup = "echo ran >> setups"
root_setup = "echo ran >> /root-setups"
extra_commands = ["cargo"]
END
cat >compose.yaml <<END
name: fixture-shop
services:
  db:
    image: $IMAGE
    container_name: fixture-db
    command: [sleep, "86400"]
    stop_grace_period: 0s
    ports: ["127.0.0.1:7399:80"]
    volumes: ["rows:/rows", "named:/named"]
volumes:
  rows:
  named: { name: fixture-named }
END
git init -q --template= && git add . && git -c user.name=t -c user.email=t@example.invalid commit -qm first
git worktree add -q --detach ../fixture-fix
dual trust
for checkout in shop fix; do
    cd "../fixture-$checkout" || exit
    docker compose up -d
    docker compose exec -T db sh -c "echo $checkout | tee /rows/file > /named/file"
    docker run --rm --network none -v fixture-by-hand:/v "$IMAGE" sh -c "echo $checkout > /v/file"
    dual run sh -c "echo $checkout | tee data/file > ~/file"
    dual status --json >"../../expected/$checkout.json"
done
dual focus
cd ..

mkdir dev
echo 'devcontainer = "d.json"' >dev/.dual.toml
echo "{\"image\": \"$IMAGE\", \"mounts\": [\"type=volume,target=/data\"], \"postCreateCommand\": \"echo created >> log\"}" >dev/d.json
(cd dev && dual trust && dual run sh -c 'echo row > /data/file')

mkdir gone
printf 'image = "%s"\n[commands]\n"npm test" = "block"\n' "$IMAGE" >gone/.dual.toml
(cd gone && dual trust && rm .dual.toml)

# A stand-in for kubectl, whose cluster stops answering once it has the pod.
cat >../bin/kubectl <<'END'
#!/bin/sh
echo "$*" >> ~/kubectl-calls
case $* in
*"config view"*) echo '{"contexts": [{"name": "first", "context": {"namespace": "team"}}], "clusters": [{"cluster": {"server": "https://cluster.invalid"}}]}' ;;
*create*) touch ~/has-pod; echo '{"metadata": {"uid": "1"}}' ;;
*) ! [ -e ~/has-pod ] ;;
esac
END
chmod +x ../bin/kubectl
mkdir pod
printf 'image = "%s"\n[kubernetes]\n' "$IMAGE" >pod/.dual.toml
(cd pod && dual trust && ! dual up && rm ~/has-pod && dual status --json >../../expected/pod.json)
rm ~/kubectl-calls

dual log --json >../expected/log
dual shim list >../expected/shims
