"""A checkout that is entered through a symlink which the container does not have."""

import json

from harness import Lab, case, expect
from stacks import READ, UP, repository, service


@case("git", "compose-5", "npm")
def script_finds_the_database_of_a_typed_compose(lab: Lab) -> None:
    """compose names a project after the directory in PWD, which here is the link."""
    checkout = repository(lab, "2024", 'image = "host"', services={"db": service(lab, "data:/data")}, volumes={"data": {}})
    lab.write("package.json", json.dumps({"scripts": {"row": READ, "below": f"mkdir -p api && cd api && {READ}"}}))
    link = checkout.with_name(f"{lab.tag}-link")
    link.symlink_to(checkout)
    lab.ok(f"{UP} && docker compose exec -T db sh -c 'echo kept > /data/row'", link, PWD=str(link))
    for script in ("row", "below"):
        seen = lab.sh(f"npm run -s {script}", link, PWD=str(link))
        expect(seen.out == "kept", f"the script `{script}` started a second, empty database", seen)
