"""Each checkout has its own tags, and builds on its own images. tests/e2e/builds.rs has BuildKit and pushes."""

import contextlib
import functools
import glob
import hashlib
import http.server
import json
import threading
from pathlib import Path

from harness import Lab, case, docker, expect, given, soon
from stacks import UP, expect_refusal, repository, service, worktree


def two_checkouts(lab: Lab, **compose: object) -> tuple[Path, Path]:
    """In each, `base` builds an image whose /which has the checkout's name, and `app` builds on the image `$BASE`."""
    def remove_images() -> None:
        if users := docker("ps", "-aq", "--filter", f"label=case={lab.tag}").split():
            docker("rm", "-fv", *users)
        if tags := [name for name in docker("images", "--format", "{{.Repository}}:{{.Tag}}").split() if lab.tag in name]:
            docker("rmi", *tags)
        if rest := docker("images", "-qf", "dangling=true", "-f", f"label=case={lab.tag}").split():
            docker("rmi", *rest)

    lab.cleanup.callback(remove_images)
    lab.env |= {"DUAL_ALLOW": "build,remove", "BASE": f"{lab.tag}-base", "RUN": "docker run --rm --pull never --network none"}
    main, fix = repository(lab, **compose), worktree(lab)
    for checkout, word in ((main, "main"), (fix, "fix")):
        lab.write(checkout / "base/Dockerfile", f"FROM {lab.image}\nLABEL case={lab.tag}\nCOPY which /\n")
        lab.write(checkout / "base/which", word)
        lab.write(checkout / "app/Dockerfile", f"ARG FROM={lab.tag}-base\nFROM $FROM\nENV BUILT=1\n")
    return main, fix


@case("git")
def tag_that_is_set_by_hand_is_own(lab: Lab) -> None:
    main, fix = two_checkouts(lab, services={})
    lab.ok("docker build -qt $BASE base")
    for line in ("$RUN $BASE true", "docker build -q app", "docker tag $BASE $BASE:1"):
        expect_refusal(lab, line, fix, main, "docker tag")
    expect(lab.ok("docker images -q $BASE", fix) == "", "a sibling's tag is listed")
    lab.ok("docker build -qt $BASE base", fix)
    for checkout in (main, fix):
        lab.ok("""docker tag $BASE $BASE:tagged; docker create --name $BASE $BASE true; docker commit $BASE $BASE:committed
            tar -cC base which | docker import -c "LABEL case=${BASE%-base}" - $BASE:imported""", checkout)
    for checkout, word in ((main, "main"), (fix, "fix")):
        seen = lab.ok("""for tag in latest tagged committed; do $RUN $BASE:$tag cat /which; echo; done
            docker cp $(docker create $BASE:imported true):/which - | tar -xO""", checkout)
        expect(seen.split() == [word] * 4, f"{word} has another checkout's image", seen)
        listed = lab.ok("docker images --format '{{.Tag}}' $BASE | sort", checkout).split()
        expect(listed == ["committed", "imported", "latest", "tagged"], "the list has other names", listed)
    lab.ok("docker rmi $BASE:tagged", fix)
    expect(lab.ok("$RUN $BASE:tagged cat /which") == "main", "the worktree removed the main checkout's tag")


@case("git", "compose-5")
def from_means_the_own_image_with_the_classic_builder(lab: Lab) -> None:
    rest = {"network_mode": "none", "command": ["cat", "/which"]}
    services = {"app": {"build": "app", **rest}, "plain": service(lab, image=f"{lab.tag}-base", **rest)}
    main, fix = two_checkouts(lab, services=services)
    lab.ok("docker build -qt $BASE base")
    for name in services:
        expect_refusal(lab, f"docker compose run --rm -T {name}", fix, main, "docker tag")
    lab.ok("docker build -qt $BASE base", fix)
    lab.write(fix / "send.js", """const request = http.request({ socketPath: "/var/run/docker.sock", method: "POST",
        path: `/build?t=${process.argv[1]}` }, reply => reply.pipe(process.stdout));
        fs.createReadStream("context.tgz").pipe(request)""")
    lab.write(fix / "copies/Dockerfile", f"FROM {lab.image}\nLABEL case={lab.tag}\nCOPY --from={lab.tag}-base /which /\n")
    for number, build in enumerate((
        "docker build -t $APP app",
        "docker build -t $APP --build-arg FROM=$BASE:latest - < app/Dockerfile",
        "docker image build -t $APP -f - base < app/Dockerfile",
        "tar -cC copies . | docker build -t $APP -",
        'tar -czf context.tgz -C app . && node -e "$(cat send.js)" $APP',
    )):
        seen = lab.ok(f"({build}) >&2 && $RUN $APP cat /which", fix, APP=f"{lab.tag}-app:{number}")
        expect(seen == "fix", f"`{build}` built on another checkout's image", seen)
    for checkout, word in ((main, "main"), (fix, "fix")):
        for name in services:
            seen = lab.ok(f"docker compose run --rm -T {name} | tail -n 1", checkout)
            expect(seen == word, f"the service {name} of {word} has another checkout's image", seen)
    lab.cleanup.callback(lab.sh, "dual down", fix)
    for key in (f"image = '{lab.tag}-base'", "dockerfile = 'app/Dockerfile'"):
        lab.write(fix / ".dual.toml", f"docker = 'own'\n{key}")
        expect(lab.ok("dual trust >&2 && dual run cat /which", fix) == "fix", f"`{key}` means another checkout's image")


@case("git", "compose-5")
def compose_sets_the_tag_that_a_typed_line_would(lab: Lab) -> None:
    name = f"{lab.tag}-base"
    main, fix = two_checkouts(lab, services={"web": service(lab, image=name, build="app")})
    # No checkout has tagged this image, as if it had been pulled.
    docker("build", "-qt", name, str(main / "base"))
    lab.ok(f"docker compose build && {UP} && docker compose commit web $BASE", fix)
    built = "$RUN $BASE sh -c 'echo ${BUILT-0}'"
    expect([lab.ok(built, top) for top in (main, fix)] == ["0", "1"], "the worktree's image has the plain tag")

    lab.ok("docker tag $BASE $BASE:lone")
    lone = repository(lab, "lone", services={"web": service(lab, image=f"{name}:lone", build=str(main / "app"))})
    lab.ok("docker compose build", lone)
    expect("BUILT=1" in docker("inspect", f"{name}:lone"), "a lone checkout's tag is not as it is written")


@case("git")
def member_of_a_checkout_starts_from_that_checkouts_image(lab: Lab) -> None:
    main, fix = two_checkouts(lab, services={})
    lab.ok("docker build -qt $BASE base", main)
    lab.write(fix / "member/.dual.toml", f"docker = 'own'\nimage = '{lab.tag}-base'")
    lab.cleanup.callback(lab.sh, "dual down", fix / "member")
    for build, word in (("true", "main"), ("docker build -qt $BASE base", "fix")):
        seen = lab.ok(f"({build}; cd member; dual trust; dual up --rebuild) >&2; cd member; dual run cat /which", fix)
        expect(seen == word, f"the container is not from the image of {word}", seen)


@case("git", "compose-5")
def dockerfile_at_a_url_means_the_own_image(lab: Lab) -> None:
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=lab.root / "served")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), files)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    lab.cleanup.callback(server.shutdown)
    url = f"http://127.0.0.1:{server.server_port}"
    main, fix = two_checkouts(lab, services={"app": {"image": f"{lab.tag}-app:composed", "build": f"{url}/app.tar"}})
    lab.ok(f"docker build -qt $BASE base; mkdir {lab.root}/served; for it in app base; do tar -cf {lab.root}/served/$it.tar -C $it .; done")
    builds = {"typed": f"docker build -qt {lab.tag}-app:typed {url}/app.tar", "composed": "docker compose build"}
    for build in builds.values():
        seen = lab.sh(build, fix)
        expect(seen.code != 0 and str(main) in seen.out + seen.err, f"`{build}` was not refused", seen)
    lab.ok(f"docker build -qt $BASE:ordinary {url}/base.tar; docker build -qt $BASE base", fix)
    for tag, build in builds.items():
        seen = lab.ok(f"{build} >&2 && $RUN {lab.tag}-app:{tag} cat /which", fix)
        expect(seen == "fix", f"`{build}` built on another checkout's image", seen)


@case("git", "compose-5")
def pull_and_onbuild_do_not_reach_the_main_checkouts_image(lab: Lab) -> None:
    # Nothing listens at this registry's address.
    name = f"127.0.0.1:{lab.port()}/{lab.tag}-base"
    main, fix = two_checkouts(lab, services={"app": {"build": {"context": "app", "args": {"FROM": name}}}})
    lab.write(main / "trigger/Dockerfile", f"FROM {lab.image}\nLABEL case={lab.tag}\nONBUILD COPY --from={name} /which /\n")
    docker("build", "-qt", f"{lab.tag}-trigger", str(main / "trigger"))
    on_trigger = f"docker build -q --build-arg FROM={lab.tag}-trigger app"
    lab.ok(f"docker build -qt {name} base; {on_trigger}")
    expect_refusal(lab, on_trigger, fix, "No such image", main)
    lab.ok(f"docker build -qt {name} base", fix)
    expect_refusal(lab, on_trigger, fix, "ONBUILD", name)
    for line in (f"docker build --pull --build-arg FROM={name} app", "docker compose build --pull"):
        seen = lab.sh(line, fix)
        expect(seen.code != 0 and f"docker pull {name}" in seen.out + seen.err, f"`{line}` was not refused", seen)


@case("git", "compose-5")
def swap_waits_for_the_main_checkouts_build(lab: Lab) -> None:
    main, fix = two_checkouts(lab, services={"web": {"image": f"{lab.tag}-base", "build": "base"}})
    lab.ok("docker build -qt $BASE base && docker save $BASE | gzip -1 > ../saved.tgz && docker rmi $BASE", fix)
    lab.write(main / "base/Dockerfile", f"FROM {lab.image}\nLABEL case={lab.tag}\nCOPY which /\nRUN until rm /go; do sleep 0.1; done\n")
    lock = hashlib.sha256(f"{lab.tag}-base:latest".encode()).hexdigest()[:16]

    def lock_users() -> int:
        count = 0
        # `Path.glob` would fail on a process that ends meanwhile.
        for link in glob.glob("/proc/[0-9]*/fd/*"):
            with contextlib.suppress(OSError):
                count += Path(link).readlink().name == lock
        return count

    def step() -> str:
        return docker("ps", "-qf", f"label=case={lab.tag}")

    for number, build in enumerate(("docker build --network none -t $BASE base", "docker compose build")):
        lab.write(main / "base/which", f"main-{number}")
        building = lab.start(build)
        given(soon(step), "the build did not reach its last step")
        before = lock_users()
        loading = lab.start("docker load < ../saved.tgz", fix)
        expect(soon(lambda: lock_users() > before > 0), f"the load did not wait for `{build}`")
        docker("exec", "-u", "0", step(), "touch", "/go")
        expect([building.result().code, loading.result().code] == [0, 0], "the build or the load failed")
        seen = [lab.ok("$RUN $BASE cat /which", checkout) for checkout in (main, fix)]
        expect(seen == [f"main-{number}", "fix"], "a checkout has lost its image", seen)
    # A worktree's load leaves these tags if dual is killed just after the engine has set the plain one.
    plain = f"{lab.tag}-base:latest"
    for ending in ("kept", "loading"):
        docker("tag", plain, f"{plain}-dual-{ending}")
    docker("load", "-i", str(fix.parent / "saved.tgz"))
    given(docker("run", "--rm", "--network", "none", plain, "cat", "/which") == "fix", "the load did not set the tag")
    expect(lab.ok("$RUN $BASE cat /which") == "main-1", "the killed load was not undone")
    lab.ok(f"(cd {fix}; docker save $BASE) | docker load")
    expect(lab.ok("$RUN $BASE cat /which") == "fix", "the main checkout did not load the worktree's image")


@case("git")
def features_are_built_on_the_own_image(lab: Lab) -> None:
    main, fix = two_checkouts(lab, services={})
    for checkout in (main, fix):
        lab.ok("docker build -qt $BASE base", checkout)
    # It stands in for the devcontainer CLI, whose seventh word is the image's name and whose ninth is docker's path.
    lab.stand_in("devcontainer", f"""printf 'FROM {lab.tag}-base\\nENV FEATURE=1' | $9 build -qt $7 - >&2 && echo '{{"outcome": "success"}}'""")
    lab.write(fix / ".devcontainer.json", json.dumps({"image": f"{lab.tag}-base", "features": {"tool": {}}}))
    lab.write(fix / ".dual.toml", "docker = 'own'\ndevcontainer = '.devcontainer.json'")
    lab.cleanup.callback(lab.sh, "dual down", fix)
    seen = lab.ok("dual trust >&2 && dual run sh -c 'echo $FEATURE $(cat /which)'", fix)
    expect(seen == "1 fix", "the features were built on another checkout's image", seen)
