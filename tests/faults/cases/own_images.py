"""Each checkout has its own tags, and builds on its own images. tests/e2e/builds.rs has BuildKit and pushes."""

from pathlib import Path

from harness import Lab, case, docker, expect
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
        seen = lab.ok(f"({build}; cd member; dual trust; dual down) >&2; cd member; dual run cat /which", fix)
        expect(seen == word, f"the container is not from the image of {word}", seen)
